// A lane is one I/O thread's buffer, together with the means to copy between that buffer and
// tensors in host or device memory.
#ifndef SHARDKEEP_CLIENT_IO_LANE_H_
#define SHARDKEEP_CLIENT_IO_LANE_H_

#include "absl/status/statusor.h"
#include "client/device/queue_set.h"
#include "shardkeep/dtype.h"

namespace shardkeep {

// Copies to or from a device are complete only after Wait.
class Lane {
 public:
  // `scratch` must have `chunk_bytes` bytes, and `buffer` must have one checksum block more.
  Lane(char* buffer, char* scratch, size_t chunk_bytes)
      : buffer_(buffer), scratch_(scratch), chunk_bytes_(chunk_bytes) {}

  char* buffer() const { return buffer_; }
  QueueSet& queues() { return queues_; }

  // Copies `from` into the buffer at `to`, in row-major order. `from` must not be larger than a
  // chunk.
  absl::Status Fetch(char* to, const View& from);

  // Copies `from`, which is in the buffer, to `to`, and casts if the dtypes differ. Returns how
  // many finite numbers the cast made infinite.
  absl::StatusOr<uint64_t> Place(const View& to, DType to_dtype, const View& from,
                                 DType from_dtype);

  absl::Status Wait() { return queues_.Wait(); }

 private:
  char* buffer_;
  char* scratch_;
  size_t chunk_bytes_;
  QueueSet queues_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_LANE_H_
