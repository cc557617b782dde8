// Loads an optimizer's state without a target, sharded over the ranks.
#ifndef SHARDKEEP_OPTIMIZER_H_
#define SHARDKEEP_OPTIMIZER_H_

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "shardkeep/client.h"

namespace shardkeep {

// Describes how the optimizer's state is divided among the ranks.
struct OptimizerCut {
  // This rank's tensor-parallel slice of a parameter that has the global `shape`.
  struct Slice {
    Dims shape;
    Box box;
  };

  // This rank's position in its data-parallel group, and the size of that group. Without tensor
  // parallelism, the group is the whole job.
  int group_rank = 0;
  int group_size = 1;
  // The slices, keyed by the parameter's name. That name is the third key in the path of each of
  // the parameter's state tensors.
  std::map<std::string, Slice> slices = {};
};

struct OptimizerPart {
  // The region that the data-parallel group divides. It is the parameter's slice, or the whole
  // tensor if the tensor's shape is not the parameter's.
  Box slice;
  // This rank's rows of `slice`, in the coordinates of the global tensor. The box may be empty.
  Box box;
  // True if the tensor has at most one element, in which case every rank gets all of it.
  bool whole = false;
};

// Returns this rank's part of a state tensor of `shape` that belongs to `parameter`. Returns
// InvalidArgument if the rank is outside its group, or the slice is outside its parameter.
absl::StatusOr<OptimizerPart> CutOptimizerTensor(const OptimizerCut& cut,
                                                 const std::string& parameter, const Dims& shape);

// Loads everything that was saved under the top-level `key`, and returns it in a mapping under that
// same key. The mapping is empty if nothing was saved there. Each tensor gets one newly allocated
// shard with this rank's part, on `gpu` if that is given. Values and per-rank parts are loaded
// whole. All ranks must call this function. The errors are those of Client::Load.
absl::StatusOr<State> LoadShardedOptimizer(Client& client, absl::string_view path,
                                           const std::string& key, const OptimizerCut& cut,
                                           const std::optional<GpuStream>& gpu = std::nullopt);

}  // namespace shardkeep

#endif  // SHARDKEEP_OPTIMIZER_H_
