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

// A place in a CopyQueue. Thread-safe.
class CopyMark {
 public:
  virtual ~CopyMark() = default;

  // Later work on the caller's `stream` comes after the copies before this place.
  virtual absl::Status Precede(void* stream) const = 0;
  virtual absl::Status Wait() const = 0;
};

// One of Shardkeep's own streams. Its copies run in order, at some time before Wait returns.
// For one thread at a time.
class CopyQueue {
 public:
  virtual ~CopyQueue() = default;

  // Later copies come after the work that is now on the caller's `stream`.
  virtual absl::Status Follow(void* stream) = 0;
  // Later work on the caller's `stream` comes after the copies that are now here.
  virtual absl::Status Precede(void* stream) = 0;
  // The end of the copies that are now here.
  virtual absl::StatusOr<std::shared_ptr<const CopyMark>> Mark() = 0;

  // Device memory that is made, and later freed, in this queue's order. It must not outlive it.
  virtual absl::StatusOr<std::shared_ptr<void>> Allocate(size_t size_bytes) = 0;

  // One view is on this device; the other is there too, or in pinned host memory.
  virtual absl::Status Copy(const View& to, const View& from) = 0;
  virtual absl::Status Wait() = 0;
};

// Thread-safe, and never destroyed.
class Device {
 public:
  virtual int ordinal() const = 0;

  // Tests each way of copying with a small pattern, unless that has been done, and replaces a way
  // that fails with a plainer one. NewQueue and Allocate begin with it.
  virtual absl::Status SelfTest() = 0;

  virtual absl::StatusOr<std::unique_ptr<CopyQueue>> NewQueue() = 0;

  // False if a copy between two places on the device has to go through the host.
  virtual bool CopiesWithin() const = 0;

  // Zeroed memory that is made, and later freed, in the order of the caller's `stream`.
  virtual absl::StatusOr<std::shared_ptr<void>> Allocate(size_t size_bytes, void* stream) = 0;

  // Pins host memory, for every device of this kind, until the result is dropped. If the driver
  // refuses, copies still work, but hold up their thread.
  virtual std::shared_ptr<void> Pin(char* data, size_t size_bytes) = 0;

 protected:
  ~Device() = default;
};

// The device that holds `data`, or null for host memory.
absl::StatusOr<Device*> FindDevice(Memory memory, const void* data);

// FailedPrecondition unless the program already uses that GPU.
absl::StatusOr<Device*> FindGpu(int ordinal);

// Tells of each fall back to a plainer way of copying, once in the life of the process.
std::vector<std::string> TakeDeviceWarnings();

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_DEVICE_H_
