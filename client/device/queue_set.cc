#include "client/device/queue_set.h"

#include "common/base/status.h"

namespace shardkeep {

absl::Status QueueSet::Follow(const std::vector<DeviceStream>& streams) {
  for (const auto [device, stream] : streams) {
    std::unique_ptr<CopyQueue>& queue = queues_[device].queue;
    if (!queue) {
      SK_ASSIGN_OR_RETURN(queue, device->NewQueue());
    }
    SK_RETURN_IF_ERROR(queue->Follow(stream));
  }
  return absl::OkStatus();
}

absl::Status QueueSet::Precede(const std::vector<DeviceStream>& streams) {
  for (const auto [device, stream] : streams) {
    SK_RETURN_IF_ERROR(queues_.at(device).queue->Precede(stream));
  }
  return absl::OkStatus();
}

absl::Status QueueSet::Copy(const View& to, const View& from) {
  Queue& queue = queues_.at(to.device != nullptr ? to.device : from.device);
  queue.busy = true;
  return queue.queue->Copy(to, from);
}

absl::Status QueueSet::Wait() {
  absl::Status status;
  for (auto& [device, queue] : queues_) {
    if (std::exchange(queue.busy, false)) status.Update(queue.queue->Wait());
  }
  return status;
}

}  // namespace shardkeep
