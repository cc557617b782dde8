// What counts as a leaf of a batch.
#ifndef SHARDKEEP_CLIENT_MICROBATCH_LEAVES_H_
#define SHARDKEEP_CLIENT_MICROBATCH_LEAVES_H_

#include "client/state/value_codec.h"
#include "shardkeep/microbatch.h"

namespace shardkeep {

inline bool IsBlockMask(const State& node) {
  return node.is<Mapping>() && node.tag() == kBlockMaskTag;
}

inline bool IsBatchLeaf(const State& node) {
  return node.is<Mapping>() ? IsBlockMask(node) : ItemsOf(node) == nullptr;
}

// Returns the sizes of the tensor's only shard. PlanSplit or PlanMerge must have accepted the
// tensor.
inline const Dims& LocalSizes(const State& tensor) {
  return tensor.as<Tensor>().shards[0].box.sizes;
}

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_MICROBATCH_LEAVES_H_
