// Copies and casts between views of host memory.
#ifndef SHARDKEEP_CLIENT_DEVICE_HOST_COPY_H_
#define SHARDKEEP_CLIENT_DEVICE_HOST_COPY_H_

#include "client/device/view.h"
#include "shardkeep/dtype.h"

namespace shardkeep {

void HostCopy(const View& to, const View& from);

// The same, for a destination that is not read soon. It spares reading the old contents,
// as memcpy does only for tens of megabytes.
void HostCopyPastCache(const View& to, const View& from);

// Both dtypes are castable. Rounds to nearest, ties to even, and goes from float64 to the 16-bit
// types by way of float32, as PyTorch does. Returns how many finite numbers became infinite.
uint64_t HostCast(const View& to, DType to_dtype, const View& from, DType from_dtype);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_HOST_COPY_H_
