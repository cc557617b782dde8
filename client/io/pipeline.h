// Runs chunks of work on several threads, each with a lane of its own.
#ifndef SHARDKEEP_CLIENT_IO_PIPELINE_H_
#define SHARDKEEP_CLIENT_IO_PIPELINE_H_

#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/device/host_buffer.h"
#include "client/io/lane.h"
#include "client/io/progress.h"
#include "shardkeep/io_options.h"

namespace shardkeep {

// Blocking calls on threads keep the disk's queue full on any file system, and unlike io_uring they
// are allowed in every container. Only one call of Run may be in progress at a time.
class Pipeline {
 public:
  using Task = std::function<absl::Status(Lane&)>;

  // Returns InvalidArgument if the options are out of range.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(const IoOptions& options);

  // Returns the size of a chunk, which is a multiple of the checksum block.
  size_t chunk_bytes() const { return chunk_bytes_; }

  // Returns the Interruption for a call that starts now, on this thread.
  Interruption NewInterruption() const { return Interruption(interrupted_); }

  // Makes the lanes' later copies wait for the work that is now queued on `streams`. It must be
  // called on the program's calling thread.
  absl::Status Follow(const std::vector<DeviceStream>& streams);

  // Runs the tasks that `next` returns, until it returns null, a task fails or `progress` is
  // cancelled. Only one thread at a time calls `next`. No copy is in flight when Run returns.
  // Tasks that never wait for a device or a network gain nothing from more threads than cores.
  enum class Threads { kAll, kOneForEachCore };
  absl::Status Run(Progress& progress, absl::FunctionRef<Task()> next,
                   Threads threads = Threads::kAll);

 private:
  Pipeline() = default;

  size_t chunk_bytes_ = 0;
  std::function<bool()> interrupted_;
  HostBuffer memory_;
  std::vector<Lane> lanes_;
};

// Runs `work`, and turns an exception from it into an error.
absl::Status Guarded(absl::FunctionRef<absl::Status()> work);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_PIPELINE_H_
