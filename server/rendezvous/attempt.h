// One try at a save, a load or a collective, as a state machine with no locks, no clock and no I/O.
//
//   Opening -> Gathering -> Planning -> Working -> Finishing -> Ended
//
// A failure in any stage goes through Recording to Ended. An attempt that an earlier coordinator
// planned goes from Opening to Working, and back to Gathering if a rank never got its plan.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_ATTEMPT_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_ATTEMPT_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/rendezvous/attempt_progress.h"
#include "server/rendezvous/plan_intake.h"
#include "server/rendezvous/roster.h"
#include "server/rendezvous/timeline.h"
#include "server/rendezvous/work.h"

namespace shardkeep {

// What the owner must do after an event, once it has unlocked.
struct Effects {
  struct Reply {
    Responder responder;
    std::shared_ptr<const v1::StepReply> reply;
    // What it answers, if that had waited. Freeing those of all ranks would hold up the first
    // reply.
    std::unique_ptr<Arrival> arrival = nullptr;
  };
  std::vector<Reply> replies;
  // To be freed after the replies, for the same reason.
  std::map<uint32_t, Member> former_members;
  // Call Work::Plan, then OnPlanned.
  std::shared_ptr<const PlanInputs> plan;
  // Call Work::Finish, then OnFinished.
  std::optional<Reports> finish;
  // Put this failure in the catalog, then call OnRecorded.
  std::optional<v1::Outcome> record;
  // Call Work::Discard.
  std::vector<std::string> discard;
};

class Attempt {
 public:
  // `first` is the request that began it. The owner calls Work::Open, then OnOpened.
  Attempt(const v1::StepRequest& first, std::shared_ptr<const PlanInputs> previous, absl::Time now);

  void OnStep(Arrival arrival, Responder responder, absl::Time now, Effects& effects);
  v1::HeartbeatReply OnHeartbeat(const v1::HeartbeatRequest& request, absl::Time now);
  void OnOpened(absl::StatusOr<Opened> opened, absl::Time now, Effects& effects);
  void OnPlanned(absl::StatusOr<Planned> planned, absl::Time now, Effects& effects);
  void OnFinished(absl::StatusOr<v1::Outcome> outcome, Effects& effects);
  void OnRecorded(Effects& effects);

  // Fails it if a lease or its deadline has run out.
  void Expire(absl::Time now, Effects& effects);
  // Fails it, unless it is too late for that.
  void Abort(const absl::Status& cause, Effects& effects);
  // The same, even while it is being opened.
  void Cancel(const absl::Status& cause, absl::Time now, Effects& effects);
  // Tells every waiting rank to call again.
  void Dismiss(Effects& effects);

  const v1::Task& task() const { return task_; }
  // Null until it has ended.
  const v1::Outcome* outcome() const {
    return stage_ == Stage::kEnded ? &outcome_->outcome() : nullptr;
  }

  // For operators. Unspecified once the outcome is settled.
  v1::AttemptSummary::State state() const;
  MovedBytes moved() const;
  // Fills in the ranks, the heartbeat interval and the time of the last progress.
  void Describe(AttemptProgress& progress) const;

 private:
  enum class Stage { kOpening, kGathering, kPlanning, kWorking, kFinishing, kRecording, kEnded };

  // Acts on the member's waiting call, as far as the stage allows.
  void Serve(Member& member, Effects& effects);
  void ServePlan(Member& member, Effects& effects);
  void ServeReport(Member& member, Effects& effects);
  void ServeAll(Effects& effects);
  void FailRank(const Member& member, v1::Failure failure, Effects& effects);

  void Gather(Effects& effects);
  void Fail(v1::Outcome outcome, Effects& effects);
  void End(v1::Outcome outcome, Effects& effects);
  std::shared_ptr<const v1::StepReply> OutcomeFor(const v1::StepRequest& request) const;
  // What a failure to open means: a rank that has reported may have been committed long ago.
  absl::Status InDoubt(const absl::Status& cause) const;
  void DiscardOnce(const std::string& plan_id, Effects& effects);
  MovedBytes MovedBy(uint32_t rank, const Member& member) const;

  const v1::Task task_;
  const uint32_t first_rank_;
  const bool began_with_report_;
  // Set if it began with a failure, in which case its task may have no path.
  std::optional<v1::Outcome> first_failure_;
  std::shared_ptr<const PlanInputs> previous_;
  Stage stage_ = Stage::kOpening;
  const absl::Time began_at_;
  absl::Time progress_at_;
  Roster roster_;

  std::string version_;
  std::shared_ptr<const TreeParts> tree_;
  std::optional<PlanIntake> intake_;
  bool all_ranks_met_ = false;
  // While Working, `plans` is null if the attempt was resumed.
  Planned planned_;
  // For every rank that has kept its finished plan.
  std::shared_ptr<const v1::StepReply> plan_id_alone_;
  v1::Task task_of_rank_0_;
  // Not 0 once the first reports have shown that replicas differ.
  uint32_t differing_buckets_ = 0;
  std::set<std::string> discarded_;
  // Once it has ended.
  MovedBytes moved_;
  // From Recording on.
  std::shared_ptr<const v1::StepReply> outcome_;
};

std::shared_ptr<const v1::StepReply> RetryReply();
std::shared_ptr<const v1::StepReply> OutcomeReply(v1::Outcome outcome);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_ATTEMPT_H_
