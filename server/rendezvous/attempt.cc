#include "server/rendezvous/attempt.h"

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/protocol/messages.h"
#include "common/protocol/replicas.h"

namespace shardkeep {
namespace {

// The most plan ids that DiscardOnce accepts in one attempt. Each may name a folder that an earlier
// coordinator left behind.
constexpr size_t kMaxDiscards = 16;

void Answer(Member& member, std::shared_ptr<const v1::StepReply> reply, Effects& effects) {
  if (!member.waiter) return;
  effects.replies.push_back(
      {std::exchange(member.waiter, nullptr), std::move(reply), std::move(member.arrival)});
}

v1::Phase PhaseOf(const v1::StepRequest& request) {
  if (request.has_report()) return v1::PHASE_COMMITTING;
  return request.has_plan() ? v1::PHASE_PLANNING : v1::PHASE_PREPARING;
}

}  // namespace

std::shared_ptr<const v1::StepReply> RetryReply() {
  auto reply = std::make_shared<v1::StepReply>();
  reply->mutable_retry();
  return reply;
}

std::shared_ptr<const v1::StepReply> OutcomeReply(v1::Outcome outcome) {
  auto reply = std::make_shared<v1::StepReply>();
  *reply->mutable_outcome() = std::move(outcome);
  return reply;
}

Attempt::Attempt(const v1::StepRequest& first, std::shared_ptr<const PlanInputs> previous,
                 absl::Time now)
    : task_(first.task()),
      first_rank_(first.caller().rank()),
      began_with_report_(first.has_report()),
      previous_(std::move(previous)),
      began_at_(now),
      progress_at_(now),
      roster_(task_.world_size()) {
  if (first.has_failure() && first.failed_ticket().empty()) {
    first_failure_ = RankFailed(task_, first_rank_, first.host(), first.failure());
  }
}

void Attempt::OnStep(Arrival arrival, Responder responder, absl::Time now, Effects& effects) {
  if (stage_ == Stage::kEnded) {
    effects.replies.push_back({std::move(responder), OutcomeFor(arrival.request)});
    return;
  }
  Member& member = roster_.Hear(arrival.request.caller().rank(), now);
  if (const v1::Phase phase = PhaseOf(arrival.request); member.status.phase != phase) {
    member.status = {"", phase, 0, 0, now};
    progress_at_ = now;
  }
  member.status.host = arrival.request.host();
  // Answer the rank's earlier call, if one is waiting. The rank has probably given up on it.
  Answer(member, RetryReply(), effects);
  member.waiter = std::move(responder);
  member.arrival = std::make_unique<Arrival>(std::move(arrival));
  Serve(member, effects);
}

v1::HeartbeatReply Attempt::OnHeartbeat(const v1::HeartbeatRequest& request, absl::Time now) {
  v1::HeartbeatReply reply;
  if (stage_ == Stage::kEnded) {
    if (outcome()->code() != 0) *reply.mutable_failure() = *outcome();
  } else if (request.caller().rank() < task_.world_size()) {
    RankStatus& status = roster_.Hear(request.caller().rank(), now).status;
    if (status.phase != request.phase() || status.done_bytes != request.done_bytes()) {
      progress_at_ = now;
    }
    status.phase = request.phase();
    status.done_bytes = request.done_bytes();
    status.total_bytes = request.total_bytes();
    if (status.host.empty()) status.host = Printable(request.host().substr(0, kMaxNameBytes));
  }
  return reply;
}

void Attempt::Serve(Member& member, Effects& effects) {
  if (stage_ == Stage::kOpening || stage_ >= Stage::kFinishing) return;
  const v1::StepRequest& request = member.arrival->request;
  const std::string& plan_id =
      request.has_failure() ? request.failed_ticket() : request.report().ticket();
  if (!plan_id.empty() && (stage_ != Stage::kWorking || plan_id != planned_.plan_id)) {
    DiscardOnce(plan_id, effects);
    auto reply = std::make_shared<v1::StepReply>();
    reply->mutable_replan();
    Answer(member, std::move(reply), effects);
  } else if (request.has_failure()) {
    FailRank(member, request.failure(), effects);
  } else if (const auto differs = Disagreement(task_, request.task())) {
    const absl::Status cause =
        Invalid("it has ", differs->second, ", but rank ", first_rank_, " has ", differs->first);
    FailRank(member, ToFailure(cause, v1::PHASE_PLANNING), effects);
  } else if (request.has_open()) {
    Answer(member, tree_->Answer(request.open(), request.caller().rank()), effects);
  } else if (request.has_plan()) {
    ServePlan(member, effects);
  } else {
    ServeReport(member, effects);
  }
}

void Attempt::ServePlan(Member& member, Effects& effects) {
  const v1::StepRequest::Plan& step = member.arrival->request.plan();
  if (!step.opened_id().empty() && step.opened_id() != version_) {
    Abort(absl::UnavailableError("the checkpoint was replaced during the load"), effects);
  } else if (stage_ == Stage::kWorking && !planned_.plans) {
    Gather(effects);
  } else if (stage_ == Stage::kWorking) {
    const uint32_t rank = member.arrival->request.caller().rank();
    const FinishedPlans& finished = *planned_.plans;
    std::shared_ptr<const v1::StepReply> reply = plan_id_alone_;
    const bool needs_plan =
        finished.fingerprints.empty() || finished.fingerprints[rank] != step.kept_plan();
    if (needs_plan || !planned_.reuse_offers.empty()) {
      auto own = std::make_shared<v1::StepReply>(*reply);
      if (needs_plan) own->mutable_planned()->set_finished_plan(finished.plans[rank]);
      if (!planned_.reuse_offers.empty())
        own->mutable_planned()->set_reuse_offer(planned_.reuse_offers[rank]);
      reply = std::move(own);
    }
    member.status.phase = task_.has_save() ? v1::PHASE_WRITING : v1::PHASE_READING;
    Answer(member, std::move(reply), effects);
  } else if (stage_ == Stage::kGathering) {
    auto need = intake_->Offer(*member.arrival);
    if (!need.ok()) {
      FailRank(member, ToFailure(need.status(), v1::PHASE_PLANNING), effects);
    } else if (*need) {
      auto reply = std::make_shared<v1::StepReply>();
      *reply->mutable_need() = **std::move(need);
      Answer(member, std::move(reply), effects);
    } else {
      roster_.MarkReady(member);
      if (intake_->complete()) {
        stage_ = Stage::kPlanning;
        all_ranks_met_ = true;
        effects.plan = std::move(*intake_).Take();
        intake_.reset();
      }
    }
  }
}

void Attempt::ServeReport(Member& member, Effects& effects) {
  const v1::StepRequest& request = member.arrival->request;
  if (request.caller().rank() == 0) task_of_rank_0_ = request.task();
  if (differing_buckets_ != 0 &&
      request.report().replicas().listed_buckets() != differing_buckets_) {
    auto reply = std::make_shared<v1::StepReply>();
    reply->mutable_compare()->set_buckets(differing_buckets_);
    Answer(member, std::move(reply), effects);
    return;
  }
  member.report = request.report();
  roster_.MarkReady(member);
  if (roster_.ready_count() < task_.world_size()) return;

  Reports reports{planned_.plan_id, task_of_rank_0_};
  for (auto& [rank, other] : roster_.members()) {
    reports.files.MergeFrom(other.report->files());
    reports.differing_replicas.push_back(std::move(*other.report->mutable_replicas()));
    if (other.report->has_changes())
      reports.changes.push_back(std::move(*other.report->mutable_changes()));
    if (other.report->has_non_finite()) {
      reports.non_finite.push_back(std::move(*other.report->mutable_non_finite()));
    }
  }
  const uint32_t differing = DifferingBuckets(reports.differing_replicas);
  if (differing != 0 && differing_buckets_ == 0) {
    differing_buckets_ = differing;
    roster_.ClearReady();
    ServeAll(effects);
    return;
  }
  if (differing == 0) reports.differing_replicas.clear();
  stage_ = Stage::kFinishing;
  effects.finish = std::move(reports);
}

void Attempt::ServeAll(Effects& effects) {
  for (auto& [rank, member] : roster_.members()) {
    if (member.waiter) Serve(member, effects);
  }
}

void Attempt::Gather(Effects& effects) {
  stage_ = Stage::kGathering;
  DiscardOnce(std::exchange(planned_, {}).plan_id, effects);
  intake_.emplace(task_.world_size(), std::move(previous_));
  roster_.ClearReady();
  differing_buckets_ = 0;
  ServeAll(effects);
}

void Attempt::OnOpened(absl::StatusOr<Opened> opened, absl::Time now, Effects& effects) {
  if (stage_ != Stage::kOpening) {
    if (opened.ok()) DiscardOnce(opened->resumed_plan_id, effects);
    return;
  }
  progress_at_ = now;
  if (opened.ok()) planned_.plan_id = opened->resumed_plan_id;
  if (opened.ok() && opened->outcome) {
    End(*std::move(opened->outcome), effects);
  } else if (first_failure_) {
    Fail(*first_failure_, effects);
  } else if (!opened.ok()) {
    Fail(CoordinatorFailed(task_, v1::PHASE_PREPARING, InDoubt(opened.status())), effects);
  } else if (!planned_.plan_id.empty()) {
    stage_ = Stage::kWorking;
    ServeAll(effects);
  } else {
    version_ = opened->version;
    tree_ = std::move(opened->tree);
    Gather(effects);
  }
}

void Attempt::OnPlanned(absl::StatusOr<Planned> planned, absl::Time now, Effects& effects) {
  if (stage_ != Stage::kPlanning) {
    if (planned.ok()) DiscardOnce(planned->plan_id, effects);
  } else if (!planned.ok()) {
    Abort(planned.status(), effects);
  } else if (planned->failure) {
    Fail(*std::move(planned->failure), effects);
  } else {
    stage_ = Stage::kWorking;
    progress_at_ = now;
    planned_ = *std::move(planned);
    auto reply = std::make_shared<v1::StepReply>();
    reply->mutable_planned()->set_ticket(planned_.plan_id);
    plan_id_alone_ = std::move(reply);
    roster_.ClearReady();
    ServeAll(effects);
  }
}

void Attempt::OnFinished(absl::StatusOr<v1::Outcome> outcome, Effects& effects) {
  if (stage_ != Stage::kFinishing) return;
  if (outcome.ok()) {
    End(*std::move(outcome), effects);
  } else {
    Fail(CoordinatorFailed(task_, v1::PHASE_COMMITTING, outcome.status()), effects);
  }
}

void Attempt::OnRecorded(Effects& effects) { End(outcome_->outcome(), effects); }

void Attempt::Expire(absl::Time now, Effects& effects) {
  if (stage_ >= Stage::kRecording) return;
  const absl::Duration timeout = absl::Milliseconds(task_.timeout_ms());
  const bool waits_for_ranks = stage_ == Stage::kGathering || stage_ == Stage::kWorking;
  if (waits_for_ranks || stage_ == Stage::kPlanning) {
    const absl::Time lease_began = now - absl::Milliseconds(task_.lease_ms());
    std::vector<Laggards> silent = roster_.SilentSince(lease_began);
    if (silent.empty() && ContinuesCall(task_) && began_at_ < lease_began) {
      silent = roster_.Unready();
      std::erase_if(silent, [](const Laggards& ranks) { return ranks.status != nullptr; });
    }
    if (!silent.empty()) {
      Fail(RanksMissing(task_, "failed: a rank's lease ran out", silent, now), effects);
      return;
    }
  }
  if (now - progress_at_ <= timeout) return;
  const std::string late = absl::StrCat("timed out after ", FormatSeconds(timeout));
  if (waits_for_ranks) {
    const std::string headline = absl::StrCat(
        late, " without progress: ", roster_.ready_count(), " of ", task_.world_size(), " ranks ",
        stage_ == Stage::kWorking ? "finished"
                                  : (task_.has_collective() ? "have called it" : "sent a plan"));
    Fail(RanksMissing(task_, headline, roster_.Unready(), now), effects);
    return;
  }
  const std::string stuck =
      absl::StrCat("the coordinator ", late, " on its storage or its planning");
  if (stage_ == Stage::kFinishing && task_.has_save()) {
    Fail(CoordinatorFailed(task_, v1::PHASE_COMMITTING, absl::UnknownError(stuck)), effects);
  } else if (stage_ == Stage::kOpening) {
    OnOpened(absl::DeadlineExceededError(stuck), now, effects);
  } else {
    Abort(absl::DeadlineExceededError(stuck), effects);
  }
}

void Attempt::Abort(const absl::Status& cause, Effects& effects) {
  if (stage_ == Stage::kFinishing) {
    // It is safe for the clean-up to race with the commit. The result of Work::Finish tells which
    // of them won.
    DiscardOnce(planned_.plan_id, effects);
  } else if (stage_ != Stage::kOpening && stage_ < Stage::kFinishing) {
    Fail(CoordinatorFailed(task_, v1::PHASE_PLANNING, cause), effects);
  }
}

void Attempt::Cancel(const absl::Status& cause, absl::Time now, Effects& effects) {
  stage_ == Stage::kOpening ? OnOpened(cause, now, effects) : Abort(cause, effects);
}

void Attempt::Dismiss(Effects& effects) {
  for (auto& [rank, member] : roster_.members()) Answer(member, RetryReply(), effects);
}

void Attempt::FailRank(const Member& member, v1::Failure failure, Effects& effects) {
  const v1::StepRequest& request = member.arrival->request;
  Fail(RankFailed(task_, request.caller().rank(), request.host(), std::move(failure)), effects);
}

void Attempt::Fail(v1::Outcome outcome, Effects& effects) {
  stage_ = Stage::kRecording;
  outcome.set_voided_ticket(planned_.plan_id);
  outcome.set_all_ranks_met(all_ranks_met_);
  outcome_ = OutcomeReply(outcome);
  effects.record = std::move(outcome);
  // Discard the plan even if that was requested before. The earlier clean-up raced with the commit,
  // and the manifest may or may not have been renamed since.
  if (!planned_.plan_id.empty()) effects.discard.push_back(planned_.plan_id);
}

void Attempt::End(v1::Outcome outcome, Effects& effects) {
  moved_ = moved();
  stage_ = Stage::kEnded;
  outcome_ = OutcomeReply(outcome);
  outcome.clear_manifest();
  outcome.clear_tier();
  others_outcome_ = OutcomeReply(std::move(outcome));
  for (auto& [rank, member] : roster_.members()) {
    if (member.waiter) Answer(member, OutcomeFor(member.arrival->request), effects);
  }
  if (outcome_->outcome().code() != 0) {
    // Free the requests now. They may hold plans, and a rank needs that memory quota back as soon
    // as it tries again.
    for (Effects::Reply& reply : effects.replies) reply.arrival.reset();
  }
  effects.former_members.swap(roster_.members());
  intake_.reset();
  previous_.reset();
  tree_.reset();
  planned_.plans.reset();
  planned_.reuse_offers = std::vector<std::string>();
}

std::shared_ptr<const v1::StepReply> Attempt::OutcomeFor(const v1::StepRequest& request) const {
  const v1::Outcome& outcome = outcome_->outcome();
  // Only a rank that did the work is told of a success. Any other caller has reused the attempt's
  // number by mistake.
  const bool did_the_work =
      request.has_report() &&
      (!request.task().has_save() || request.report().ticket() == outcome.commit().id());
  if (outcome.code() != 0 || did_the_work)
    return request.caller().rank() == 0 ? outcome_ : others_outcome_;
  return OutcomeReply(Refusal(absl::FailedPreconditionError(
      "this attempt has already succeeded; each start of a job needs a new launch id")));
}

absl::Status Attempt::InDoubt(const absl::Status& cause) const {
  const bool settled = !began_with_report_ || !task_.has_save() || absl::IsAborted(cause);
  return settled ? cause : absl::UnknownError(cause.message());
}

void Attempt::DiscardOnce(const std::string& plan_id, Effects& effects) {
  if (!plan_id.empty() && discarded_.size() < kMaxDiscards && discarded_.insert(plan_id).second) {
    effects.discard.push_back(plan_id);
  }
}

}  // namespace shardkeep
