// The options and the report of a load, and functions that load in one process with no coordinator.
#ifndef SHARDKEEP_LOAD_H_
#define SHARDKEEP_LOAD_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/io_options.h"
#include "shardkeep/metadata.h"
#include "shardkeep/state.h"

namespace shardkeep {

struct LoadOptions {
  // If the checkpoint lacks some of the target's leaves, leave them unchanged instead of failing.
  bool allow_partial = false;
  // Fail instead of casting among float64, float32, float16 and bfloat16.
  bool strict_dtypes = false;

  // An optional callback that completes the target before the load, for example for an optimizer
  // that has no state yet. It gets the metadata of exactly the version of the checkpoint that will
  // be loaded. If it returns an error, the load fails on all ranks.
  std::function<absl::Status(const Metadata&, State& target)> build_target = nullptr;
  // An optional callback that runs once every rank's target is filled. Set it on all ranks or on
  // none. If it returns an error, the load fails on all ranks.
  std::function<absl::Status(State& target)> accept = nullptr;
};

// What a load did. The names in it are flattened keys, listed in tree order.
struct LoadReport {
  struct Cast {
    std::string name;
    DType from;
    DType to;
    // How many of this rank's elements were finite and became infinite.
    uint64_t overflows = 0;
  };

  CheckpointInfo checkpoint;
  // The leaves of this rank's target that were loaded, and the leaves that were left unchanged
  // because the checkpoint lacks them.
  std::vector<std::string> loaded;
  std::vector<std::string> missing;
  // The leaves that were saved but that no rank wanted.
  std::vector<std::string> unused;
  std::vector<Cast> cast;
  // Warnings to show to the user, such as about casts that overflowed, or about per-rank parts that
  // were saved with a different world size.
  std::vector<std::string> warnings;
  // The bytes of tensors and values that this rank read from storage, for itself or for other
  // ranks, and those that it got from other ranks. Reads are rounded up to whole checksum blocks.
  uint64_t bytes_read = 0;
  uint64_t bytes_from_peers = 0;
  // The bytes that this rank read from its own node's copy in the memory tier.
  uint64_t bytes_from_node = 0;
};

// Which part of a checkpoint to take.
struct Selection {
  // Take only the leaves under these prefixes. A prefix matches whole components of a key:
  // "model.layers.1" takes "model.layers.1.weight", but not "model.layers.10.weight". An empty list
  // takes everything.
  std::vector<std::string> prefixes = {};
  // The rank whose per-rank parts are taken.
  int rank = 0;
};

struct LocalLoadOptions {
  LoadOptions load = {};
  // The rank whose per-rank parts are loaded.
  int rank = 0;
  IoOptions io = {};
};

// Fills `target` from the checkpoint at `path`, in this process alone. The errors are those of
// Client::Load.
absl::StatusOr<LoadReport> Load(absl::string_view path, State& target,
                                const LocalLoadOptions& options = {});

// Loads the selected part of a checkpoint without a target. Returns whole tensors in newly
// allocated host memory.
absl::StatusOr<State> Read(absl::string_view path, const Selection& selection = {},
                           const IoOptions& io = {});

// Returns the target that Read would fill: whole, zeroed tensors, and None for each value. If only
// part of a list is selected, the list becomes a mapping whose keys are the positions. Returns
// InvalidArgument if a prefix matches nothing.
absl::StatusOr<State> AllocateTarget(const Metadata& metadata, const Selection& selection = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_LOAD_H_
