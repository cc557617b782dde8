// Picks the step at which all ranks of a launch save on request, without stopping them to ask.
//
// A rank counts its steps as ticks, and passes only those that it has been granted. With a grant it
// learns which of them are due for a save. A request makes due the first tick that no rank has been
// granted, so all ranks agree on it. Nothing is stored: a new coordinator grants nothing until
// every rank has told it what its predecessor granted.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_SCHEDULE_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_SCHEDULE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/base/clock.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep {

// Thread-safe. No call blocks.
class Schedule {
 public:
  // A launch that is calling should_save.
  struct Pacing {
    std::string job;
    std::string launch;
    uint32_t world_size = 0;
    int64_t step = 0;
    bool save_requested = false;
    // On the wall clock.
    absl::Time first_heard_at;
    absl::Duration unheard;
    absl::Duration step_age;
    // As in JobStatus.
    uint32_t absent_count = 0;
    std::vector<v1::RankReport> absent;
  };

  explicit Schedule(const Clock& clock) : clock_(clock) {}

  absl::StatusOr<v1::PaceReply> Pace(const v1::PaceRequest& request);

  // For the job's newest launch that is still heard. FailedPrecondition if there is none.
  absl::StatusOr<v1::SaveReply> RequestSave(const std::string& job);

  std::vector<Pacing> Launches();

  // For each save that ends, however it does.
  void RecordSave(const std::string& job, const std::string& launch);
  // True if a launch that is still heard has yet to make a save that is due: any, or that of `id`.
  bool OwesSave();
  bool OwesSave(const v1::AttemptId& id);
  // How long it takes to hear of a signal that the ranks get now. 0 if no launch is being heard.
  absl::Duration TimeToHear();

 private:
  struct Heard {
    std::optional<absl::Time> at;
    std::string host;
  };
  struct Launch {
    // By rank, and how many have never been heard.
    std::vector<Heard> heard;
    uint32_t unheard = 0;
    // The highest tick that any rank has been granted.
    uint64_t horizon = 0;
    // By tick: whether a preemption is its cause.
    std::map<uint64_t, bool> due;
    // A request that came before all ranks had been heard.
    bool requested = false;
    // Of the rank that is furthest.
    uint64_t tick = 0;
    int64_t step = 0;
    absl::Time first_heard_at;
    absl::Time heard_at;
    absl::Time stepped_at;
    // No save has ended since the last poll that came before a due tick.
    bool owes_save = false;

    bool AwaitsDueTick() const { return requested || due.upper_bound(tick) != due.end(); }
  };

  bool IsHeard(const Launch& launch) const;
  bool Owes(const Launch& launch) const {
    return IsHeard(launch) && (launch.owes_save || launch.AwaitsDueTick());
  }
  void ListAbsent(const Launch& launch, Pacing& pacing) const;

  void ForgetLocked(absl::Duration unheard) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const Clock& clock_;
  absl::Mutex mu_;
  // By job, then launch.
  std::map<std::pair<std::string, std::string>, Launch> launches_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_SCHEDULE_H_
