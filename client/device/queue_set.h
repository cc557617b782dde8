// One copy queue for each device in use.
#ifndef SHARDKEEP_CLIENT_DEVICE_QUEUE_SET_H_
#define SHARDKEEP_CLIENT_DEVICE_QUEUE_SET_H_

#include <map>
#include <memory>
#include <vector>

#include "client/device/device.h"

namespace shardkeep {

class QueueSet {
 public:
  // These methods call CopyQueue::Follow or CopyQueue::Precede for each of `streams`. Follow
  // creates any queue that is missing. Call both on the thread that supplied the streams, because a
  // stream's handle can mean a different stream on each thread.
  absl::Status Follow(const std::vector<DeviceStream>& streams);
  absl::Status Precede(const std::vector<DeviceStream>& streams);

  // Queues a copy. One of the views must be on a device that was passed to Follow.
  absl::Status Copy(const View& to, const View& from);

  // Returns the queue of `device`, which must have been passed to Follow.
  CopyQueue& Of(Device* device) { return *queues_.at(device).queue; }

  // Waits for all copies, even if some fail, so that their memory may be reused or freed
  // afterwards. Returns the first error.
  absl::Status Wait();

 private:
  struct Queue {
    std::unique_ptr<CopyQueue> queue;
    bool busy = false;
  };
  std::map<Device*, Queue> queues_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_QUEUE_SET_H_
