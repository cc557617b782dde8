// Loads an optimizer's state with no template, cut over the ranks.
#ifndef SHARDKEEP_OPTIMIZER_H_
#define SHARDKEEP_OPTIMIZER_H_

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "shardkeep/client.h"

namespace shardkeep {

// Who gets which part.
struct OptimizerCut {
  // This rank's tensor-parallel slice of a parameter that has the global `shape`.
  struct Slice {
    Dims shape;
    Box box;
  };

  // This rank's place in its data-parallel group. Without tensor parallelism, that is the job.
  int group_rank = 0;
  int group_size = 1;
  // By the parameter's name, which is the third key in the paths of its state.
  std::map<std::string, Slice> slices = {};
};

struct OptimizerPart {
  // What the group shares out: the parameter's slice, or all of a tensor that has another shape.
  Box slice;
  // This rank's rows of it, in the global tensor. May be empty.
  Box box;
  // The tensor has at most one element, and every rank gets it.
  bool whole = false;
};

// InvalidArgument if the rank is outside its group, or the slice outside its parameter.
absl::StatusOr<OptimizerPart> CutOptimizerTensor(const OptimizerCut& cut,
                                                 const std::string& parameter, const Dims& shape);

// Returns a mapping with all that was saved under the top-level `key`, still under that key; or an
// empty one. Each tensor has one new shard: this rank's part, on `gpu` if given. Values and
// per-rank parts come whole. All ranks call it, and the errors are those of Client::Load.
absl::StatusOr<State> LoadShardedOptimizer(Client& client, absl::string_view path,
                                           const std::string& key, const OptimizerCut& cut,
                                           const std::optional<GpuStream>& gpu = std::nullopt);

}  // namespace shardkeep

#endif  // SHARDKEEP_OPTIMIZER_H_
