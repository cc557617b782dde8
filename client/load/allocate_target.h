// Rebuilds a state tree, with room for its tensors, from a checkpoint's metadata.
#ifndef SHARDKEEP_CLIENT_LOAD_ALLOCATE_TARGET_H_
#define SHARDKEEP_CLIENT_LOAD_ALLOCATE_TARGET_H_

#include "absl/functional/function_ref.h"
#include "shardkeep/metadata.h"

namespace shardkeep {

// Does what AllocateTarget does, for any selection of entries and any way to allocate tensors. The
// tree gets the per-rank parts that `rank` saved.
absl::StatusOr<State> BuildTree(const Metadata& metadata, const std::vector<bool>& selected,
                                int rank,
                                absl::FunctionRef<absl::StatusOr<Tensor>(const Entry&)> allocate);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_ALLOCATE_TARGET_H_
