// Describes what a checkpoint holds, without reading its tensors. No coordinator is needed.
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
  // The name of the first of those tensors, and a rank that wrote a NaN or an infinity in it.
  std::string tensor;
  int rank = 0;
  // The folder name and the step of the first checkpoint in the unbroken series of checkpoints that
  // were not clean.
  std::string first_name;
  std::optional<int64_t> first_step;
};

// Which save made a checkpoint.
struct CheckpointInfo {
  // The checkpoint's absolute path.
  std::string path;
  // A unique id. It differs between any two saves, even if they go to the same path.
  std::string id;
  // True for a safetensors file or a Hugging Face folder. Such a checkpoint has no checksums, and
  // none of the fields below.
  bool plain = false;
  std::optional<int64_t> step;
  absl::Time committed_at;
  // How many ranks saved it.
  int world_size = 0;
  std::string job;
  std::string launch;
  uint64_t attempt = 0;
  std::map<std::string, double> metrics;
  // False if tensors that were finite now hold NaNs or infinities. Unset if that is unknown, as it
  // is for a checkpoint that the first release wrote.
  std::optional<bool> clean;
  // Set if the checkpoint is not clean.
  std::optional<Divergence> divergence;
  // The size of the files that its save did not write, because an earlier save had.
  uint64_t reused_bytes = 0;
};

// One step from a container to a child.
struct PathStep {
  enum class Container { kMapping, kList, kTuple };

  // The child's key in a mapping, or its position in a list or a tuple.
  Key key;
  Container container = Container::kMapping;
  std::string container_tag;
  // True if the child is marked per-rank.
  bool per_rank = false;
};

// One leaf of the saved tree.
struct Entry {
  enum class Kind { kTensor, kValue, kEmptyMapping };

  // The keys of the path, joined by dots. A "~" suffix is added if another path gives the same
  // name, and a "~" prefix if the name is reserved.
  std::string name;
  std::vector<PathStep> path;
  Kind kind = Kind::kTensor;
  // The dtype and the global shape. Meaningful only for a tensor.
  DType dtype = DType::kUInt8;
  Dims shape;
  // The node's tag (see State::tag). Set only for a tensor or an empty mapping.
  std::string tag;
  // True if each rank saved its own copy. If the ranks' copies differ in type, several per-rank
  // entries have the same path.
  bool per_rank = false;
  // Indexes into Metadata's `layouts` and `holders`.
  size_t layout = 0;
  size_t holders = 0;
};

struct StoredBox {
  Box box;
  // The rank that wrote the box.
  int rank = 0;
};

// The ranks from `first` to `last`, inclusive.
struct RankRange {
  int first = 0;
  int last = 0;
};

// A tensor that holds NaNs or infinities.
struct NonFiniteTensor {
  // An index into Metadata's `entries`.
  size_t entry = 0;
  // How many NaNs and infinities the tensor holds. The counts are exact, except that they are lower
  // bounds if the job was large and hundreds of tensors were affected.
  uint64_t nans = 0;
  uint64_t infinities = 0;
  // `rank` is the lowest rank that wrote a NaN in the tensor or, if there is no NaN, an infinity.
  // `rank_count` is how many ranks wrote either.
  int rank = 0;
  int rank_count = 0;
  // True if this tensor is one of those that make the checkpoint not clean.
  bool diverged = false;
};

struct Metadata {
  CheckpointInfo info;
  // The leaves, in the order of the saved tree.
  std::vector<Entry> entries;
  // The stored boxes of each layout. Entries that are cut in the same way share a layout. Every
  // layout is empty in the Metadata that LoadOptions::build_target gets.
  std::vector<std::vector<StoredBox>> layouts;
  // The sets of ranks to which Entry::holders refers. Each set's ranges are in ascending order.
  std::vector<std::vector<RankRange>> holders;
  // The number and the total size of the shard files. Both are 0 in the Metadata that
  // LoadOptions::build_target gets.
  uint64_t file_count = 0;
  uint64_t total_bytes = 0;
  // The tensors that hold NaNs or infinities. The list is complete if `info.clean` has a value. It
  // is empty in the Metadata that LoadOptions::build_target gets.
  std::vector<NonFiniteTensor> non_finite;
  // The size in bytes of each side file, by name.
  std::map<std::string, uint64_t> side_files;

  // Returns true if the state that `rank` saved had the entry.
  bool HeldBy(const Entry& entry, int rank) const;
};

// Reads the metadata of `path`, which is a checkpoint's folder, a Hugging Face folder, a
// safetensors file or a safetensors index.
//   NotFound:           `path` is none of these, or its save was never committed.
//   FailedPrecondition: torch.distributed.checkpoint wrote it, or it is ambiguous which files in
//                       the folder are the weights.
//   Unimplemented:      a newer Shardkeep wrote it.
//   DataLoss:           its manifest or header is damaged.
absl::StatusOr<Metadata> ReadMetadata(absl::string_view path);

struct ListedCheckpoint {
  // If `status` is an error, only `info.path` is set.
  CheckpointInfo info;
  // OK, or the reason why the checkpoint cannot be loaded, as far as that shows without reading its
  // tensors. It is NotFound for a save that was never committed.
  absl::Status status;
  uint64_t tensor_count = 0;
  uint64_t total_bytes = 0;
  bool pinned = false;
  // True if the checkpoint's folder is a symbolic link.
  bool link = false;
  // True if a reader holds a lease that keeps the checkpoint from being removed.
  bool leased = false;
  // The scores that SetScore has attached to the checkpoint, by name.
  std::map<std::string, double> scores = {};
};

// Lists the checkpoints directly in the folder `run`. Checkpoints that cannot be read come first,
// sorted by name. The others follow, sorted by step and then by time of commit, so that the latest
// is last.
absl::StatusOr<std::vector<ListedCheckpoint>> ListCheckpoints(absl::string_view run);

}  // namespace shardkeep

#endif  // SHARDKEEP_METADATA_H_
