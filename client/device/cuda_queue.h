// Copy queues and GPU memory on the CUDA driver API.
#ifndef SHARDKEEP_CLIENT_DEVICE_CUDA_QUEUE_H_
#define SHARDKEEP_CLIENT_DEVICE_CUDA_QUEUE_H_

#include <atomic>

#include "client/device/cuda_gpu.h"
#include "client/device/device.h"

namespace shardkeep::cuda {

// Creates a queue with a CUDA stream of its own. `gpu` and `paths` must outlive the queue, which
// reads `paths` for each copy.
absl::StatusOr<std::unique_ptr<CopyQueue>> NewQueue(const Gpu& gpu,
                                                    const std::atomic<Paths>& paths);

// Allocates GPU memory that work on the stream `order` may use at once. When the result is
// destroyed, the memory is freed after the work that is then queued on `order`. `gpu` must outlive
// the result.
absl::StatusOr<std::shared_ptr<void>> AllocateOn(const Gpu& gpu, Paths paths, size_t size_bytes,
                                                 Stream order);

}  // namespace shardkeep::cuda

#endif  // SHARDKEEP_CLIENT_DEVICE_CUDA_QUEUE_H_
