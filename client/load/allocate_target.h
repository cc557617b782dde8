// Rebuilds a state tree, with room for its tensors, from a checkpoint's metadata.
#ifndef SHARDKEEP_CLIENT_LOAD_ALLOCATE_TARGET_H_
#define SHARDKEEP_CLIENT_LOAD_ALLOCATE_TARGET_H_

#include "absl/functional/function_ref.h"
#include "shardkeep/metadata.h"

namespace shardkeep {

// AllocateTarget for any choice of entries and of memory. `rank` says whose per-rank parts.
absl::StatusOr<State> BuildTree(const Metadata& metadata, const std::vector<bool>& selected,
                                int rank,
                                absl::FunctionRef<absl::StatusOr<Tensor>(const Entry&)> allocate);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_ALLOCATE_TARGET_H_
