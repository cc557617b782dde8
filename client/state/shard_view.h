// Converts a program's Shard to the View that copies work on.
#ifndef SHARDKEEP_CLIENT_STATE_SHARD_VIEW_H_
#define SHARDKEEP_CLIENT_STATE_SHARD_VIEW_H_

#include "absl/status/statusor.h"
#include "client/device/view.h"
#include "shardkeep/tensor.h"

namespace shardkeep {

// Returns the view of `shard`, which must not be empty. Returns InvalidArgument if its strides or
// its memory are unusable, and otherwise the errors of FindDevice.
absl::StatusOr<View> ViewOf(const Shard& shard, int64_t element_bytes);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_STATE_SHARD_VIEW_H_
