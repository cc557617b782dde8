// Copy queues and GPU memory on the CUDA driver API.
#ifndef SHARDKEEP_CLIENT_DEVICE_CUDA_QUEUE_H_
#define SHARDKEEP_CLIENT_DEVICE_CUDA_QUEUE_H_

#include <atomic>

#include "client/device/cuda_gpu.h"
#include "client/device/device.h"

namespace shardkeep::cuda {

// `gpu` must outlive the results of both, and `paths` the queue, which reads them for each copy.
absl::StatusOr<std::unique_ptr<CopyQueue>> NewQueue(const Gpu& gpu,
                                                    const std::atomic<Paths>& paths);

// Memory that work on `order` may use at once, and that is freed after the work then on `order`.
absl::StatusOr<std::shared_ptr<void>> AllocateOn(const Gpu& gpu, Paths paths, size_t size_bytes,
                                                 Stream order);

}  // namespace shardkeep::cuda

#endif  // SHARDKEEP_CLIENT_DEVICE_CUDA_QUEUE_H_
