// How fast a GPU copies, by the paths that saves and loads take.
#ifndef SHARDKEEP_CLIENT_DEVICE_COPY_RATES_H_
#define SHARDKEEP_CLIENT_DEVICE_COPY_RATES_H_

#include "client/device/device.h"

namespace shardkeep {

// In bytes a second.
struct CopyRates {
  double to_host = 0;
  double to_device = 0;
  double within = 0;
};

// Takes `size_bytes` of pinned host memory, and twice that of the device's.
absl::StatusOr<CopyRates> MeasureCopyRates(Device& device, int64_t size_bytes);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_COPY_RATES_H_
