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
  // Makes the queues that are missing. Both are for the caller's own thread, since a stream's
  // handle can mean another stream on each thread.
  absl::Status Follow(const std::vector<DeviceStream>& streams);
  absl::Status Precede(const std::vector<DeviceStream>& streams);

  // One of the views is on a device that Follow was given.
  absl::Status Copy(const View& to, const View& from);

  // That of a device that Follow was given.
  CopyQueue& Of(Device* device) { return *queues_.at(device).queue; }

  // Waits for all copies, even if some fail: their memory may be reused or freed after this.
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
