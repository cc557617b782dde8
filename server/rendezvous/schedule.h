// Picks the step at which all ranks of a launch make a requested save, without making them stop to
// ask at each step.
//
// A rank numbers its steps as *ticks*, and passes only the ticks that the coordinator has granted
// to it. Each grant also says which of its ticks are due for a save. A request for a save marks as
// due the first tick that no rank has been granted yet, so all ranks agree on it. Nothing is stored
// on disk: a new coordinator grants nothing until every rank has told it what its predecessor
// granted.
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
    // When the launch first called, by the wall clock.
    absl::Time first_heard_at;
    absl::Duration unheard;
    absl::Duration step_age;
    // These two fields have the same meaning as in JobStatus.
    uint32_t absent_count = 0;
    std::vector<v1::RankReport> absent;
  };

  explicit Schedule(const Clock& clock) : clock_(clock) {}

  absl::StatusOr<v1::PaceReply> Pace(const v1::PaceRequest& request);

  // Requests a save from the job's newest launch that is still calling Pace. Returns
  // FailedPrecondition if the job has no such launch.
  absl::StatusOr<v1::SaveReply> RequestSave(const std::string& job);

  std::vector<Pacing> Launches();

  // Records that a save of the launch has ended, whether it succeeded or failed.
  void RecordSave(const std::string& job, const std::string& launch);
  // Returns true if a launch that is still calling Pace has yet to make a save that is due. The
  // first overload considers every launch, and the second only the launch of `id`.
  bool OwesSave();
  bool OwesSave(const v1::AttemptId& id);
  // Returns how long it would take the coordinator to hear of a signal that the ranks receive now.
  // Returns zero if no launch is calling Pace.
  absl::Duration TimeToHear();

 private:
  struct Heard {
    std::optional<absl::Time> at;
    std::string host;
  };
  struct Launch {
    // When each rank was last heard, indexed by rank, and the number of ranks that were never
    // heard.
    std::vector<Heard> heard;
    uint32_t unheard = 0;
    // The highest tick that any rank has been granted.
    uint64_t horizon = 0;
    // The ticks that are due for a save. The value is true if a preemption caused the save.
    std::map<uint64_t, bool> due;
    // True if a save was requested before all ranks had been heard, and has no tick yet.
    bool requested = false;
    // The tick and the step of the rank that is furthest ahead.
    uint64_t tick = 0;
    int64_t step = 0;
    absl::Time first_heard_at;
    absl::Time heard_at;
    absl::Time stepped_at;
    // Set while a due tick lies ahead, and cleared when a save ends. It therefore stays true
    // between the moment at which the ranks reach the due tick and the end of their save.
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
  // Keyed by job name and launch id.
  std::map<std::pair<std::string, std::string>, Launch> launches_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_SCHEDULE_H_
