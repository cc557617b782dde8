#include "client/state/shard_view.h"

#include "client/device/device.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

absl::StatusOr<Dims> ByteStrides(const Shard& shard, int64_t element_bytes) {
  const Dims& sizes = shard.box.sizes;
  if (shard.strides.empty()) return RowMajorStrides(sizes, element_bytes);
  if (shard.strides.size() != sizes.size()) {
    return Invalid("the strides ", ToString(shard.strides), " do not fit the box ",
                   ToString(shard.box));
  }
  Dims strides(sizes.size());
  for (size_t d = 0; d < sizes.size(); ++d) {
    // The stride of a dimension of size 1 is never used, and may be anything.
    if (sizes[d] == 1) continue;
    if (shard.strides[d] < 0 ||
        shard.strides[d] > kMaxTensorBytes / 64 / element_bytes / sizes[d]) {
      return Invalid("the strides ", ToString(shard.strides), " are negative or overflow");
    }
    strides[d] = shard.strides[d] * element_bytes;
  }
  return strides;
}

}  // namespace

absl::StatusOr<View> ViewOf(const Shard& shard, int64_t element_bytes) {
  if (shard.data == nullptr) return Invalid("the box ", ToString(shard.box), " has no memory");
  View view{static_cast<char*>(shard.data), shard.box.sizes, {}, element_bytes};
  SK_ASSIGN_OR_RETURN(view.strides, ByteStrides(shard, element_bytes));
  SK_ASSIGN_OR_RETURN(view.device, FindDevice(shard.memory, shard.data));
  return view;
}

}  // namespace shardkeep
