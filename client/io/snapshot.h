// The copy of a state that an asynchronous save writes from.
#ifndef SHARDKEEP_CLIENT_IO_SNAPSHOT_H_
#define SHARDKEEP_CLIENT_IO_SNAPSHOT_H_

#include <vector>

#include "client/device/host_buffer.h"
#include "client/device/queue_set.h"
#include "client/io/pipeline.h"
#include "client/state/flat_state.h"

namespace shardkeep {

// Its memory is as large as the largest state so far, and is reused. Each shard keeps the order
// that its dimensions have in memory, so that the copy has the longest runs; the writer rearranges
// it later, off the training thread.
class Snapshot {
 public:
  // Points the views of `state` at the snapshot, and queues the copies from devices, ordered both
  // ways with the caller's streams. For the caller's own thread.
  absl::Status Begin(FlatState& state);

  // Copies the tensors that are in host memory.
  absl::Status CopyFromHost(Pipeline& pipeline, Progress& progress);

  // Waits for the copies from devices. Due after every Begin, even one that failed.
  absl::Status Wait() { return queues_.Wait(); }

 private:
  struct Copy {
    View to;
    View from;
  };

  HostBuffer memory_;
  QueueSet queues_;
  std::vector<Copy> host_copies_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_SNAPSHOT_H_
