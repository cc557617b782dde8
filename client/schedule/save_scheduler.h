// A rank's side of ShouldSave. A background thread asks the coordinator to grant the rank's next
// few steps in advance, so that ShouldSave itself need not ask. server/rendezvous/schedule.h
// explains ticks and grants.
#ifndef SHARDKEEP_CLIENT_SCHEDULE_SAVE_SCHEDULER_H_
#define SHARDKEEP_CLIENT_SCHEDULE_SAVE_SCHEDULER_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "client/protocol/link.h"
#include "client/schedule/preemption.h"
#include "shardkeep/client.h"

namespace shardkeep {

// Thread-safe. ShouldSave and preempted behave as Client documents them.
class SaveScheduler {
 public:
  // The most steps that a rank asks for in advance, and therefore the most steps that a requested
  // save has to wait.
  static constexpr uint64_t kMaxStepsAhead = 32;

  // `link` and `options` must outlive the scheduler.
  SaveScheduler(Link& link, const ClientOptions& options, v1::Caller caller, std::string host);
  ~SaveScheduler();

  absl::StatusOr<bool> ShouldSave(int64_t step, Interruption interruption);
  bool preempted();

 private:
  using Steady = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  // All of the methods below except Poll require `mu_` to be held.
  void Poll();
  v1::PaceRequest Request() const;
  // Returns the median duration of the last few steps, or infinity if no step has been timed yet.
  absl::Duration StepTime() const;
  uint64_t StepsAhead() const;
  absl::Status AwaitGrant(Lock& lock, Interruption& interruption);
  absl::Status NameAbsent(Lock& lock);

  Link& link_;
  const ClientOptions& options_;
  const v1::Caller caller_;
  const std::string host_;
  const absl::Duration interval_;
  const SignalTrap trap_;

  std::mutex mu_;
  std::condition_variable changed_;
  // The tick and the step of the most recent ShouldSave call, and the last tick that the rank has
  // passed.
  uint64_t tick_ = 0;
  int64_t step_ = 0;
  uint64_t passed_ = 0;
  Steady::time_point passed_at_;
  std::deque<absl::Duration> step_times_;
  uint64_t granted_ = 0;
  std::map<uint64_t, bool> due_;
  uint64_t preemptions_answered_;
  uint64_t preemptions_sent_;
  bool preempted_ = false;
  // The status of the most recent Pace call.
  absl::Status polled_;
  uint64_t answers_ = 0;
  bool hurry_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread poller_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_SCHEDULE_SAVE_SCHEDULER_H_
