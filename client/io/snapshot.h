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

// Its memory is as large as the largest state so far, and is reused. Each shard keeps the order
// that its dimensions have in memory, so that the copy has the longest runs; the writer rearranges
// it later, off the training thread.
class Snapshot {
 public:
  struct Copy {
    View to;
    View from;
  };
  // By device ordinal: where the copies of steady tensors end.
  using Marks = std::map<int, std::shared_ptr<const CopyMark>>;

  explicit Snapshot(Pipeline& pipeline) : pipeline_(pipeline) {}

  // Points the views of `state` at the snapshot, and copies what may change next: from the host at
  // once, and from devices in order, both ways, with the caller's streams. For the caller's thread.
  absl::Status Begin(FlatState& state, const SaveOptions& options, Progress& progress);

  // Copies the rest: from the host at once, and from devices up to the marks.
  absl::StatusOr<Marks> Continue(Progress& progress);

  // Waits for the copies from devices. Due after every Begin, even one that failed.
  absl::Status Wait() { return queues_.Wait(); }

  // After Continue and Wait. FailedPrecondition if a steady tensor is seen to have changed.
  absl::Status CheckSteady() const;

  // About the last Begin: each GPU that lacked the spare memory.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  // The two ends of a steady shard, as they were before its copy and after. An update of the whole
  // shard that has begun by then has changed one of them.
  struct Probe {
    const v1::Leaf* leaf;
    const char* before;
    Copy after;
  };
  struct Spare {
    std::shared_ptr<void> memory;
    uint64_t size_bytes = 0;
  };

  // Moves out of `views` those that get a place in their own device's memory.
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

// PendingSave::fence, once Continue has ended.
absl::Status WaitForCopies(const Snapshot::Marks& marks, const std::vector<GpuStream>& streams);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_SNAPSHOT_H_
