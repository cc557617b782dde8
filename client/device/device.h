// What the data path needs from an accelerator.
#ifndef SHARDKEEP_CLIENT_DEVICE_DEVICE_H_
#define SHARDKEEP_CLIENT_DEVICE_DEVICE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/device/view.h"
#include "shardkeep/tensor.h"

namespace shardkeep {

// A position in a CopyQueue, for which a stream or a thread can wait. Thread-safe.
class CopyMark {
 public:
  virtual ~CopyMark() = default;

  // Makes later work on the caller's `stream` wait for the copies before this position.
  virtual absl::Status Precede(void* stream) const = 0;
  virtual absl::Status Wait() const = 0;
};

// One of Shardkeep's own streams. Its copies run in order, and have finished when Wait returns.
// Only one thread may use it at a time.
class CopyQueue {
 public:
  virtual ~CopyQueue() = default;

  // Makes later copies wait for the work that is now queued on the caller's `stream`.
  virtual absl::Status Follow(void* stream) = 0;
  // Makes later work on the caller's `stream` wait for the copies that are now in this queue.
  virtual absl::Status Precede(void* stream) = 0;
  // Returns the position after the copies that are now in this queue.
  virtual absl::StatusOr<std::shared_ptr<const CopyMark>> Mark() = 0;

  // Returns device memory that is allocated, and later freed, in this queue's order. The memory
  // must not outlive the queue.
  virtual absl::StatusOr<std::shared_ptr<void>> Allocate(size_t size_bytes) = 0;

  // Queues a copy. One of the views must be on this device. The other is either on this device too,
  // or in pinned host memory.
  virtual absl::Status Copy(const View& to, const View& from) = 0;
  virtual absl::Status Wait() = 0;
};

// One accelerator. It is thread-safe, and is never destroyed.
class Device {
 public:
  virtual int ordinal() const = 0;

  // Tests each way of copying with a small pattern, and replaces a way that fails with a slower
  // one. It does nothing once a test has completed. NewQueue and Allocate call it first. An error
  // means that not even the slower way works.
  virtual absl::Status SelfTest() = 0;

  virtual absl::StatusOr<std::unique_ptr<CopyQueue>> NewQueue() = 0;

  // Returns false if a copy between two places on the device has to go through the host.
  virtual bool CopiesWithin() const = 0;

  // Returns zeroed memory that is allocated, and later freed, in the order of the caller's
  // `stream`.
  virtual absl::StatusOr<std::shared_ptr<void>> Allocate(size_t size_bytes, void* stream) = 0;

  // Pins host memory, for every device of this kind, until the result is destroyed. If the driver
  // refuses to pin it, copies still work but block their thread.
  virtual std::shared_ptr<void> Pin(char* data, size_t size_bytes) = 0;

 protected:
  ~Device() = default;
};

// Returns the device that holds `data`, or null if `memory` is kHost.
//   InvalidArgument:    `data` is not on a GPU.
//   FailedPrecondition: there is no usable driver, or the program does not use that GPU's primary
//                       context.
absl::StatusOr<Device*> FindDevice(Memory memory, const void* data);

// Returns the GPU with this ordinal. Returns FailedPrecondition unless the program already uses
// that GPU's primary context.
absl::StatusOr<Device*> FindGpu(int ordinal);

// Returns a warning for each fallback to a slower way of copying. Each warning is returned only
// once in the life of the process.
std::vector<std::string> TakeDeviceWarnings();

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_DEVICE_H_
