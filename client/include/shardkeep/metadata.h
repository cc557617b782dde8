// What a checkpoint holds, without reading its tensors. None of this needs a coordinator.
#ifndef SHARDKEEP_METADATA_H_
#define SHARDKEEP_METADATA_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkeep/state.h"

namespace shardkeep {

// Why a checkpoint is not clean: tensors that were finite now hold NaNs or infinities.
struct Divergence {
  uint32_t tensor_count = 0;
  // The first of those tensors, and a rank that wrote such a number of it.
  std::string tensor;
  int rank = 0;
  // The folder's name and the step of the first checkpoint in a row that was not clean.
  std::string first_name;
  std::optional<int64_t> first_step;
};

// Which save made a checkpoint.
struct CheckpointInfo {
  // Absolute.
  std::string path;
  // Differs between any two saves, even to one path.
  std::string id;
  // A safetensors file or a Hugging Face folder. It has no checksums and none of the fields below.
  bool plain = false;
  std::optional<int64_t> step;
  absl::Time committed_at;
  // How many ranks saved it.
  int world_size = 0;
  std::string job;
  std::string launch;
  uint64_t attempt = 0;
  std::map<std::string, double> metrics;
  // Empty if that is unknown, as it is for a checkpoint of the first release.
  std::optional<bool> clean;
  // Set if it is not clean.
  std::optional<Divergence> divergence;
};

// One step from a container to a child.
struct PathStep {
  enum class Container { kMapping, kList, kTuple };

  // In a list or a tuple, the position.
  Key key;
  Container container = Container::kMapping;
  std::string container_tag;
  // The child is marked per-rank.
  bool per_rank = false;
};

// One leaf of the saved tree.
struct Entry {
  enum class Kind { kTensor, kValue, kEmptyMapping };

  // The path's keys joined by dots, with a "~" suffix or prefix where two paths would give one.
  std::string name;
  std::vector<PathStep> path;
  Kind kind = Kind::kTensor;
  // Tensors only.
  DType dtype = DType::kUInt8;
  Dims shape;
  // Tensors and empty mappings only.
  std::string tag;
  // Per-rank entries share a path where the ranks' types differ.
  bool per_rank = false;
  // Indexes into Metadata's `layouts` and `holders`.
  size_t layout = 0;
  size_t holders = 0;
};

struct StoredBox {
  Box box;
  // The rank that wrote it.
  int rank = 0;
};

// Inclusive.
struct RankRange {
  int first = 0;
  int last = 0;
};

// A tensor that holds NaNs or infinities.
struct NonFiniteTensor {
  // An index into Metadata's `entries`.
  size_t entry = 0;
  // Lower bounds if the job was large and hundreds of tensors had them. Otherwise exact.
  uint64_t nans = 0;
  uint64_t infinities = 0;
  // The lowest rank that wrote a NaN of it or, with no NaN, an infinity; and how many wrote either.
  int rank = 0;
  int rank_count = 0;
  // It is one of those that make the checkpoint not clean.
  bool diverged = false;
};

struct Metadata {
  CheckpointInfo info;
  // In the order of the saved tree.
  std::vector<Entry> entries;
  // Shared by the entries that are cut alike. Each is empty in LoadOptions::build_target.
  std::vector<std::vector<StoredBox>> layouts;
  // Sets of ranks, each ascending.
  std::vector<std::vector<RankRange>> holders;
  // The shard files. Both are 0 in LoadOptions::build_target.
  uint64_t file_count = 0;
  uint64_t total_bytes = 0;
  // All such tensors, if `info.clean` is set. Empty in LoadOptions::build_target.
  std::vector<NonFiniteTensor> non_finite;

  // True if the state that `rank` saved had the entry.
  bool HeldBy(const Entry& entry, int rank) const;
};

// `path` is a checkpoint's folder, a Hugging Face folder, or a safetensors file or index.
//   NotFound:           it is none of these, or its save was never committed.
//   FailedPrecondition: it is torch.distributed.checkpoint's, or is ambiguous.
//   Unimplemented:      a newer Shardkeep wrote it.
//   DataLoss:           its manifest or header is damaged.
absl::StatusOr<Metadata> ReadMetadata(absl::string_view path);

struct ListedCheckpoint {
  // Only the path is set unless `status` is OK.
  CheckpointInfo info;
  // Why it cannot be loaded, as far as that shows without reading its tensors. NotFound for a
  // save that was never committed.
  absl::Status status;
  uint64_t tensor_count = 0;
  uint64_t total_bytes = 0;
  bool pinned = false;
  // Its folder is a symbolic link.
  bool link = false;
  // A reader keeps it from being removed.
  bool leased = false;
  // What SetScore has attached to it.
  std::map<std::string, double> scores = {};
};

// The checkpoints directly in the folder `run`: first those that cannot be read, by name, then the
// others by step and then by time of commit, so that the latest is last.
absl::StatusOr<std::vector<ListedCheckpoint>> ListCheckpoints(absl::string_view run);

}  // namespace shardkeep

#endif  // SHARDKEEP_METADATA_H_
