// Page-aligned host memory that is kept between saves.
#ifndef SHARDKEEP_CLIENT_DEVICE_HOST_BUFFER_H_
#define SHARDKEEP_CLIENT_DEVICE_HOST_BUFFER_H_

#include <memory>

#include "absl/status/status.h"
#include "client/device/device.h"

namespace shardkeep {

// The buffer's pages take no memory until they are touched or pinned. A forked child does not
// inherit them, so data-loader workers neither copy them nor keep them alive.
class HostBuffer {
 public:
  HostBuffer() = default;
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;
  ~HostBuffer() { Release(); }

  // Makes the buffer at least `size_bytes` large, and pins it if `device` is not null. Growing the
  // buffer loses its contents. Returns ResourceExhausted if the memory cannot be mapped.
  absl::Status Reserve(size_t size_bytes, Device* device);

  char* data() const { return data_; }

 private:
  void Release();

  char* data_ = nullptr;
  size_t size_ = 0;
  std::shared_ptr<void> pin_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_HOST_BUFFER_H_
