// From a program's Shard to the View that copies work on.
#ifndef SHARDKEEP_CLIENT_STATE_SHARD_VIEW_H_
#define SHARDKEEP_CLIENT_STATE_SHARD_VIEW_H_

#include "absl/status/statusor.h"
#include "client/device/view.h"
#include "shardkeep/tensor.h"

namespace shardkeep {

// For a shard that is not empty. InvalidArgument if its strides or its memory are unusable.
absl::StatusOr<View> ViewOf(const Shard& shard, int64_t element_bytes);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_STATE_SHARD_VIEW_H_
