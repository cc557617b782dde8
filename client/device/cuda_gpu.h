// One GPU's primary context, and the ways of copying that work in it.
#ifndef SHARDKEEP_CLIENT_DEVICE_CUDA_GPU_H_
#define SHARDKEEP_CLIENT_DEVICE_CUDA_GPU_H_

#include "client/device/cuda_driver.h"
#include "common/base/status.h"

namespace shardkeep::cuda {

inline Address AddressOf(const void* data) { return reinterpret_cast<uintptr_t>(data); }

// The fast paths. Each has a plain one that takes its place where it is false.
struct alignas(4) Paths {
  // Memory is allocated and freed in a stream's order. The plain calls may wait for the whole GPU.
  bool ordered_memory = true;
  // Copies to and from the host are queued on a stream. The plain ones hold up their thread.
  bool asynchronous = true;
  // One call copies many rows. The plain path makes a call for each row.
  bool pitched = true;
  // The GPU copies within its own memory. The plain path goes through the host.
  bool within = true;
};

struct Gpu {
  const Driver& api;
  int ordinal;
  Context context;
  int64_t max_pitch;

  // Runs `calls`, which returns a Result, in this GPU's context, and restores the thread's.
  template <typename Calls>
  absl::Status Run(absl::string_view action, const Calls& calls) const {
    SK_RETURN_IF_ERROR(api.Check(api.cuCtxPushCurrent(context), action));
    // In the default mode, a wait is refused while any thread captures a graph, and ruins the
    // graph.
    int capture_mode = kCaptureRelaxed;
    Result result = api.cuThreadExchangeStreamCaptureMode(&capture_mode);
    if (result == kSuccess) {
      result = calls();
      api.cuThreadExchangeStreamCaptureMode(&capture_mode);
    }
    Context popped = nullptr;
    api.cuCtxPopCurrent(&popped);
    return api.Check(result, action);
  }
};

}  // namespace shardkeep::cuda

#endif  // SHARDKEEP_CLIENT_DEVICE_CUDA_GPU_H_
