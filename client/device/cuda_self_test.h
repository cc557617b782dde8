// Finds out which fast paths work on a GPU, before they are used for any of the program's data.
#ifndef SHARDKEEP_CLIENT_DEVICE_CUDA_SELF_TEST_H_
#define SHARDKEEP_CLIENT_DEVICE_CUDA_SELF_TEST_H_

#include <string>
#include <vector>

#include "client/device/cuda_gpu.h"
#include "client/device/device.h"

namespace shardkeep::cuda {

struct SelfTestResult {
  Paths paths;
  // One warning for each fast path that the driver refused or that gave wrong bytes.
  std::vector<std::string> warnings;
  // False if the GPU had too little free memory for the test pattern, so that no copy was tested.
  bool complete = true;
};

// Copies a small pattern through each path, on a stream of its own. `device` must be the Device of
// `gpu`. An error means that not even the plain path works.
absl::StatusOr<SelfTestResult> SelfTest(const Gpu& gpu, Device& device);

}  // namespace shardkeep::cuda

#endif  // SHARDKEEP_CLIENT_DEVICE_CUDA_SELF_TEST_H_
