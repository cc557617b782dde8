// Finds out which fast paths work on a GPU, before any of the program's data takes them.
#ifndef SHARDKEEP_CLIENT_DEVICE_CUDA_SELF_TEST_H_
#define SHARDKEEP_CLIENT_DEVICE_CUDA_SELF_TEST_H_

#include <string>
#include <vector>

#include "client/device/cuda_gpu.h"
#include "client/device/device.h"

namespace shardkeep::cuda {

struct SelfTestResult {
  Paths paths;
  // One for each path that was refused or gave wrong bytes.
  std::vector<std::string> warnings;
  // False if the GPU was too full for the pattern, so that no copy was tested.
  bool complete = true;
};

// Sends a small pattern through each path, on a stream of its own. `device` is that of `gpu`.
// An error means that not even the plain path works.
absl::StatusOr<SelfTestResult> SelfTest(const Gpu& gpu, Device& device);

}  // namespace shardkeep::cuda

#endif  // SHARDKEEP_CLIENT_DEVICE_CUDA_SELF_TEST_H_
