// Measures how fast a GPU copies memory, through the same code that saves and loads use.
#ifndef SHARDKEEP_CLIENT_DEVICE_COPY_RATES_H_
#define SHARDKEEP_CLIENT_DEVICE_COPY_RATES_H_

#include "client/device/device.h"

namespace shardkeep {

// The rates from GPU to host, from host to GPU and within the GPU, in bytes per second.
struct CopyRates {
  double to_host = 0;
  double to_device = 0;
  double within = 0;
};

// Times copies of `size_bytes`. It allocates that much pinned host memory, and twice that much
// memory on the device.
absl::StatusOr<CopyRates> MeasureCopyRates(Device& device, int64_t size_bytes);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_COPY_RATES_H_
