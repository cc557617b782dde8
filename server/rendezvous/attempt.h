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

// What the owner of an Attempt must do after an event, once the owner has released its lock.
struct Effects {
  struct Reply {
    Responder responder;
    std::shared_ptr<const v1::StepReply> reply;
    // The request that this reply answers, if that request had been waiting. It is moved here so
    // that the requests are freed one by one as the replies go out; freeing the requests of all
    // ranks first would delay the first reply.
    std::unique_ptr<Arrival> arrival = nullptr;
  };
  std::vector<Reply> replies;
  // The members of an attempt that has ended. They are freed after the replies are sent, so that
  // freeing them does not delay the replies.
  std::map<uint32_t, Member> former_members;
  // If set, call Work::Plan with these inputs, and then Attempt::OnPlanned.
  std::shared_ptr<const PlanInputs> plan;
  // If set, call Work::Finish with these reports, and then Attempt::OnFinished.
  std::optional<Reports> finish;
  // If set, record this failure in the catalog, and then call Attempt::OnRecorded.
  std::optional<v1::Outcome> record;
  // Call Work::Discard for each of these plan ids.
  std::vector<std::string> discard;
};

class Attempt {
 public:
  // `first` is the request that began the attempt, and `previous` holds the inputs of the launch's
  // last save, or is null. The owner must next call Work::Open, and then OnOpened.
  Attempt(const v1::StepRequest& first, std::shared_ptr<const PlanInputs> previous, absl::Time now);

  void OnStep(Arrival arrival, Responder responder, absl::Time now, Effects& effects);
  v1::HeartbeatReply OnHeartbeat(const v1::HeartbeatRequest& request, absl::Time now);
  void OnOpened(absl::StatusOr<Opened> opened, absl::Time now, Effects& effects);
  void OnPlanned(absl::StatusOr<Planned> planned, absl::Time now, Effects& effects);
  void OnFinished(absl::StatusOr<v1::Outcome> outcome, Effects& effects);
  void OnRecorded(Effects& effects);

  // Fails the attempt if a rank's lease has run out, or if nothing has progressed within the
  // timeout.
  void Expire(absl::Time now, Effects& effects);
  // Fails the attempt with `cause`. It does nothing while the attempt is being opened or once the
  // outcome is settled. If the attempt is finishing, it only discards the plan, which races with
  // the commit.
  void Abort(const absl::Status& cause, Effects& effects);
  // Like Abort, but also fails an attempt that is still being opened.
  void Cancel(const absl::Status& cause, absl::Time now, Effects& effects);
  // Tells every waiting rank to call again.
  void Dismiss(Effects& effects);

  const v1::Task& task() const { return task_; }
  // Returns the outcome, or null if the attempt has not ended.
  const v1::Outcome* outcome() const {
    return stage_ == Stage::kEnded ? &outcome_->outcome() : nullptr;
  }

  // Returns the state to show to operators, which is STATE_UNSPECIFIED once the outcome is settled.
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
  // Returns the error with which to fail an attempt that could not be opened. If a save began with
  // a report, an earlier coordinator may already have committed it, so any error but Aborted
  // becomes Unknown.
  absl::Status InDoubt(const absl::Status& cause) const;
  void DiscardOnce(const std::string& plan_id, Effects& effects);
  MovedBytes MovedBy(uint32_t rank, const Member& member) const;

  const v1::Task task_;
  const uint32_t first_rank_;
  const bool began_with_report_;
  // Set if the attempt began with a rank's failure. In that case the task may have no path.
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
  // The current plan. In the Working stage, `planned_.plans` is null if the attempt was resumed
  // from an earlier coordinator.
  Planned planned_;
  // A Planned reply with only the plan id, shared by all ranks that have kept their finished plan.
  std::shared_ptr<const v1::StepReply> plan_id_alone_;
  v1::Task task_of_rank_0_;
  // The buckets of replica hashes that did not cancel in the first round of reports, or 0.
  uint32_t differing_buckets_ = 0;
  std::set<std::string> discarded_;
  // The final byte counts. Set when the attempt ends.
  MovedBytes moved_;
  // The reply that carries the outcome. Set from the Recording stage on.
  std::shared_ptr<const v1::StepReply> outcome_;
  // The same without the fields that are for rank 0 alone. Set when the attempt ends.
  std::shared_ptr<const v1::StepReply> others_outcome_;
};

std::shared_ptr<const v1::StepReply> RetryReply();
std::shared_ptr<const v1::StepReply> OutcomeReply(v1::Outcome outcome);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_ATTEMPT_H_
