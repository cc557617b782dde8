// Copies and casts between views of host memory.
#ifndef SHARDKEEP_CLIENT_DEVICE_HOST_COPY_H_
#define SHARDKEEP_CLIENT_DEVICE_HOST_COPY_H_

#include "client/device/view.h"
#include "shardkeep/dtype.h"

namespace shardkeep {

void HostCopy(const View& to, const View& from);

// Like HostCopy, but bypasses the CPU cache, for a destination that will not be read soon. That
// avoids reading the destination's old contents, which memcpy avoids only for copies of tens of
// megabytes.
void HostCopyPastCache(const View& to, const View& from);

// Copies `from` to `to` and converts the elements. Both dtypes must be float64, float32, float16 or
// bfloat16. As in PyTorch, it rounds to nearest with ties to even, and converts float64 to the
// 16-bit types by way of float32. Returns how many finite numbers became infinite.
uint64_t HostCast(const View& to, DType to_dtype, const View& from, DType from_dtype);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_HOST_COPY_H_
