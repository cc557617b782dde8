// One GPU's primary context, and the ways of copying that work in it.
#ifndef SHARDKEEP_CLIENT_DEVICE_CUDA_GPU_H_
#define SHARDKEEP_CLIENT_DEVICE_CUDA_GPU_H_

#include "client/device/cuda_driver.h"
#include "common/base/status.h"

namespace shardkeep::cuda {

inline Address AddressOf(const void* data) { return reinterpret_cast<uintptr_t>(data); }

// Which fast paths work on a GPU. Where a field is false, a slower *plain* path is used instead.
struct alignas(4) Paths {
  // Memory is allocated and freed in stream order. The plain path uses cuMemAlloc and cuMemFree,
  // which may wait for the whole GPU.
  bool ordered_memory = true;
  // Copies to and from the host are queued on a stream. The plain path blocks the calling thread.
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

  // Runs `calls`, which returns a Result, in this GPU's context, and then restores the thread's
  // previous context. `action` is as in Driver::Check.
  template <typename Calls>
  absl::Status Run(absl::string_view action, const Calls& calls) const {
    SK_RETURN_IF_ERROR(api.Check(api.cuCtxPushCurrent(context), action));
    // Use the relaxed capture mode. In the default mode, a wait is refused while any thread is
    // capturing a CUDA graph, and it invalidates that capture.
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
