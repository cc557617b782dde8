// The copy of a state that an asynchronous save writes from.
#ifndef SHARDKEEP_CLIENT_IO_SNAPSHOT_H_
#define SHARDKEEP_CLIENT_IO_SNAPSHOT_H_

#include <map>
#include <string>
#include <vector>

#include "client/device/host_buffer.h"
#include "client/device/queue_set.h"
#include "client/io/pipeline.h"
#include "client/state/flat_state.h"
#include "shardkeep/client.h"

namespace shardkeep {

// The snapshot's memory grows to the size of the largest state so far, and is reused. Each shard
// keeps the order that its dimensions have in memory, so that the copy has the longest contiguous
// runs. The writer rearranges the shard later, off the training thread.
//
// A *steady* tensor (see Tensor::steady) is one that the program has promised not to change before
// it calls PendingSave::fence, so its copy can overlap with training.
class Snapshot {
 public:
  struct Copy {
    View to;
    View from;
  };
  // For each device ordinal, the point in the device's queue at which the copies of steady tensors
  // end.
  using Marks = std::map<int, std::shared_ptr<const CopyMark>>;

  explicit Snapshot(Pipeline& pipeline) : pipeline_(pipeline) {}

  // Points the views of `state` at the snapshot, and copies the tensors that the program may change
  // next. Host tensors are copied before Begin returns. Copies from devices run after the work
  // already on the caller's streams, and before any later work on them. Begin must be called on the
  // program's calling thread.
  absl::Status Begin(FlatState& state, const SaveOptions& options, Progress& progress);

  // Copies the remaining tensors. Host tensors are copied before Continue returns, and the copies
  // from devices are complete at the returned marks.
  absl::StatusOr<Marks> Continue(Progress& progress);

  // Waits for the copies from devices. It must be called after every Begin, even one that failed.
  absl::Status Wait() { return queues_.Wait(); }

  // Returns FailedPrecondition if a steady tensor is seen to have changed. Call it after Continue
  // and Wait.
  absl::Status CheckSteady() const;

  // Returns the warnings of the last Begin: one for each GPU that lacked the spare memory for a
  // snapshot.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  // The first and last bytes of a steady shard, as they were before and after its copy. If an
  // update of the whole shard began during the copy, it has changed one of the two ends.
  struct Probe {
    const v1::Leaf* leaf;
    const char* before;
    Copy after;
  };
  struct Spare {
    std::shared_ptr<void> memory;
    uint64_t size_bytes = 0;
  };

  // Gives views a place in their own device's memory, up to `budget_bytes` on each device. Removes
  // those views from `views`, and adds their copies to `copies`.
  absl::Status PlaceOnDevices(std::vector<View*>& views, uint64_t budget_bytes,
                              std::vector<Copy>& copies);
  absl::Status ReserveSpare(Device* device, uint64_t size_bytes);
  absl::Status Start(const std::vector<Copy>& copies);
  absl::Status CopyFromHost(const std::vector<Copy>& copies, Progress& progress);

  Pipeline& pipeline_;
  HostBuffer memory_;
  QueueSet queues_;
  std::map<Device*, Spare> spares_;
  std::vector<Copy> later_;
  std::vector<Probe> probes_;
  std::vector<std::string> warnings_;
};

// Implements PendingSave::fence, given the marks that Continue has returned.
absl::Status WaitForCopies(const Snapshot::Marks& marks, const std::vector<GpuStream>& streams);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_SNAPSHOT_H_
