#include "client/device/host_buffer.h"

#include <sys/mman.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/shard_file.h"

namespace shardkeep {
namespace {

// Larger sizes are rounded up to this, because the kernel aligns a mapping of whole huge pages to a
// huge page boundary.
constexpr size_t kHugePageBytes = 2 << 20;

}  // namespace

absl::Status HostBuffer::Reserve(size_t size_bytes, Device* device) {
  if (size_bytes > size_) {
    Release();
    if (size_bytes > kHugePageBytes) size_bytes = RoundUp(size_bytes, kHugePageBytes);
    void* mapped =
        mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
      return absl::ResourceExhaustedError(
          absl::StrCat("cannot allocate ", FormatBytes(size_bytes), " of host memory"));
    }
    data_ = static_cast<char*>(mapped);
    size_ = size_bytes;
    madvise(data_, size_, MADV_HUGEPAGE);
    madvise(data_, size_, MADV_DONTFORK);
  }
  if (device != nullptr && !pin_ && size_ > 0) pin_ = device->Pin(data_, size_);
  return absl::OkStatus();
}

void HostBuffer::Release() {
  pin_.reset();
  if (data_ != nullptr) munmap(data_, size_);
  data_ = nullptr;
  size_ = 0;
}

}  // namespace shardkeep
