// Loading: the options and the report, and loads in one process with no coordinator.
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
  // Leave the leaves that the checkpoint lacks as they are, instead of failing.
  bool allow_partial = false;
  // Fail instead of casting among float64, float32, float16 and bfloat16.
  bool strict_dtypes = false;

  // Optional: completes the target from the tree of the very version that will be loaded, say for
  // an optimizer that has no state yet. An error fails the load on all ranks.
  std::function<absl::Status(const Metadata&, State& target)> build_target = nullptr;
  // Optional, on all ranks or on none: runs once every rank's target is filled. An error fails the
  // load on all ranks.
  std::function<absl::Status(State& target)> accept = nullptr;
};

// Names are flattened keys, in tree order.
struct LoadReport {
  struct Cast {
    std::string name;
    DType from;
    DType to;
    // How many of this rank's elements were finite and became infinite.
    uint64_t overflows = 0;
  };

  CheckpointInfo checkpoint;
  // This rank's leaves that were loaded, and those that were left as they were.
  std::vector<std::string> loaded;
  std::vector<std::string> missing;
  // What was saved and no rank wanted.
  std::vector<std::string> unused;
  std::vector<Cast> cast;
  // What a person should hear about: casts that overflowed, per-rank parts of another world size.
  std::vector<std::string> warnings;
  // The tensor and value bytes that this rank read from storage, in whole blocks.
  uint64_t bytes_read = 0;
};

// Which part of a checkpoint to take.
struct Selection {
  // Each matches whole names in a key: "model.layers.1" takes "model.layers.1.weight", but not
  // "model.layers.10.weight". None means everything.
  std::vector<std::string> prefixes = {};
  // Whose per-rank parts.
  int rank = 0;
};

struct LocalLoadOptions {
  LoadOptions load = {};
  // Whose per-rank parts.
  int rank = 0;
  IoOptions io = {};
};

// Fills `target` in this process alone. The errors are those of Client::Load.
absl::StatusOr<LoadReport> Load(absl::string_view path, State& target,
                                const LocalLoadOptions& options = {});

// Loads with no template, into whole tensors in new host memory.
absl::StatusOr<State> Read(absl::string_view path, const Selection& selection = {},
                           const IoOptions& io = {});

// The template that Read uses: whole, zeroed tensors, and None for each value. A list of which only
// a part is selected becomes a mapping from positions. InvalidArgument if a prefix matches nothing.
absl::StatusOr<State> AllocateTarget(const Metadata& metadata, const Selection& selection = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_LOAD_H_
