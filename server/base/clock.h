// The coordinator's clock. It is passed in so that tests of the protocol need not sleep.
#ifndef SHARDKEEP_SERVER_BASE_CLOCK_H_
#define SHARDKEEP_SERVER_BASE_CLOCK_H_

#include <atomic>

#include "absl/time/clock.h"

namespace shardkeep {

class Clock {
 public:
  virtual ~Clock() = default;
  // Returns the monotonic time, which is used for deadlines.
  virtual absl::Time Now() const = 0;
  // Returns the wall-clock time, which is used for timestamps such as that of a commit.
  virtual absl::Time WallTime() const { return absl::Now(); }
};

// A clock that moves only when Advance is called. The daemon advances it by one tick after each
// tick's sleep, so that time in which the daemon was frozen or starved does not count against the
// ranks.
class TickClock : public Clock {
 public:
  absl::Time Now() const override { return absl::FromUnixMicros(now_us_); }
  void Advance(absl::Duration step) { now_us_ += absl::ToInt64Microseconds(step); }

 private:
  std::atomic<int64_t> now_us_ = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_BASE_CLOCK_H_
