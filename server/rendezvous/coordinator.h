// Routes the ranks' calls to their attempts, and carries out what the attempts ask for.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_COORDINATOR_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_COORDINATOR_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "common/protocol/messages.h"
#include "server/base/executor.h"
#include "server/rendezvous/attempt.h"
#include "server/rendezvous/tier_work.h"

namespace shardkeep {

// Thread-safe. Step and Heartbeat never block on storage or on other ranks.
class Coordinator {
 public:
  // The executor must have run or dropped its last task before the coordinator is destroyed.
  Coordinator(Services services, Executor& executor,
              uint64_t job_memory_bytes = kDefaultJobMemoryBytes)
      : services_(services), executor_(executor), quota_(job_memory_bytes) {}

  void Step(v1::StepRequest request, Responder responder);
  v1::HeartbeatReply Heartbeat(const v1::HeartbeatRequest& request);

  // Fails the attempts whose leases or timeouts have run out, and forgets idle launches. Call it a
  // few times a second.
  void ExpireOverdue();

  // Returns the progress of the attempts in flight that `filter` accepts, oldest first. Judge has
  // already been called on each.
  std::vector<AttemptProgress> ProgressOfOpenAttempts(
      absl::FunctionRef<bool(const v1::AttemptId&)> filter);
  // Fails the job's attempts in flight, and returns their summaries from just before the failure.
  std::vector<v1::AttemptSummary> Cancel(const std::string& job, const absl::Status& cause);

  // Starts draining. From now on, a rank that begins a new call is told to retry, unless `admits`
  // returns true for the attempt. `admits` runs under the coordinator's lock.
  void BeginDrain(std::function<bool(const v1::AttemptId&)> admits);
  bool draining();
  // Returns true if an attempt is in flight, or if a load has just succeeded and the collective in
  // which the ranks accept it has yet to begin.
  bool busy();

  // Tells all ranks that are waiting, and all that call later, to call again.
  void Stop();

 private:
  // A job's name and a launch's id.
  using LaunchKey = std::pair<std::string, std::string>;
  struct TrackedAttempt {
    v1::AttemptId id;
    Attempt attempt;
    std::unique_ptr<Work> work;
    Timeline timeline;
    // When the current stage began, by Clock::Now.
    absl::Time stage_began_at;
    // Keeps the checkpoint's folder from being removed while the attempt is open.
    PathLocks::Lock path_lock;

    bool is_open() const { return attempt.outcome() == nullptr; }
  };
  using TrackedAttemptPtr = std::shared_ptr<TrackedAttempt>;
  struct Process {
    uint64_t id;
    std::string host;
  };
  struct Launch {
    // The open attempts and the last few that ended, keyed by attempt number.
    std::map<uint64_t, TrackedAttemptPtr, ByCall> attempts;
    // The client process that has claimed each rank, keyed by rank.
    absl::flat_hash_map<uint32_t, Process> processes;
    std::shared_ptr<const PlanInputs> last_inputs;
    std::shared_ptr<SavePlanCache> cache = std::make_shared<SavePlanCache>();
    std::shared_ptr<SurveyCache> surveys = std::make_shared<SurveyCache>();
    absl::Time used_at;
  };
  // What is left to do after unlocking.
  struct Outbox {
    std::vector<Effects::Reply> replies;
    std::vector<std::map<uint32_t, Member>> former_members;
    std::vector<std::function<void()>> tasks;
  };
  using Event = absl::FunctionRef<void(Attempt&, Effects&)>;

  absl::StatusOr<TrackedAttemptPtr> JoinLocked(const v1::StepRequest& request, Outbox& outbox)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  std::unique_ptr<Work> MakeWork(const v1::AttemptId& id, const v1::Task& task,
                                 const Launch& launch) const;
  void ApplyLocked(const TrackedAttemptPtr& tracked, Event event, Outbox& outbox)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Applies `event` to the open attempts that `filter` accepts.
  void ApplyToOpen(absl::FunctionRef<bool(const v1::AttemptId&)> filter, Event event);
  void Apply(const TrackedAttemptPtr& tracked, Event event);
  void Send(Outbox outbox);
  // Frees the plans that the job's launches have cached, so that their memory does not count
  // against the quota of the job's next save.
  void DropPlansLocked(const std::string& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void ForgetIdleLocked(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  // The methods below block, and run without the lock. That is safe because the only part of the
  // Attempt that they read is its task, which never changes.
  void Begin(const TrackedAttemptPtr& tracked, const std::string& reported_plan_id);
  absl::StatusOr<Opened> Open(const TrackedAttempt& tracked, const std::string& reported_plan_id);
  absl::StatusOr<Planned> Plan(const TrackedAttempt& tracked, const PlanInputs& inputs);
  void Record(const TrackedAttempt& tracked, const v1::Outcome& failure);

  const Services services_;
  Executor& executor_;
  MemoryQuota quota_;
  absl::Mutex mu_;
  std::map<LaunchKey, Launch> launches_ ABSL_GUARDED_BY(mu_);
  std::vector<TrackedAttemptPtr> open_ ABSL_GUARDED_BY(mu_);
  // The function that was given to BeginDrain, or null if the coordinator is not draining.
  std::function<bool(const v1::AttemptId&)> drain_admits_ ABSL_GUARDED_BY(mu_);
  bool stopped_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_COORDINATOR_H_
