#include "server/rendezvous/coordinator.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/base/log.h"
#include "server/rendezvous/collective_work.h"
#include "server/rendezvous/flush_work.h"
#include "server/rendezvous/load_work.h"
#include "server/rendezvous/save_work.h"

namespace shardkeep {
namespace {

// How many ended attempts a launch keeps in memory. Older outcomes are read back from the catalog.
constexpr size_t kEndedAttemptsKept = 4;
// Forgetting an idle launch is harmless: its ranks only have to send their plans again.
constexpr size_t kIdleLaunchesKept = 256;
constexpr absl::Duration kIdleLaunchLifetime = absl::Hours(24);

// Turns DataLoss from the catalog into Internal, because callers take DataLoss as proof that a
// checkpoint is damaged.
absl::Status FromCatalog(const absl::Status& status) {
  return absl::IsDataLoss(status) ? absl::InternalError(status.message()) : status;
}

}  // namespace

void Coordinator::Step(v1::StepRequest request, Responder responder) {
  absl::StatusOr<Arrival> arrival = ParseArrival(std::move(request), quota_);
  if (!arrival.ok()) {
    responder(*OutcomeReply(Refusal(arrival.status())));
    return;
  }
  Outbox outbox;
  {
    const absl::MutexLock lock(&mu_);
    const absl::StatusOr<TrackedAttemptPtr> tracked = JoinLocked(arrival->request, outbox);
    if (tracked.ok()) {
      const auto step = [&](Attempt& attempt, Effects& effects) {
        attempt.OnStep(*std::move(arrival), std::move(responder), services_.clock.Now(), effects);
      };
      ApplyLocked(*tracked, step, outbox);
    } else {
      // A rank that has reported may be part of a committed save, so a limit makes it retry rather
      // than fail.
      const bool retry =
          absl::IsUnavailable(tracked.status()) ||
          (arrival->request.has_report() && absl::IsResourceExhausted(tracked.status()));
      outbox.replies.push_back(
          {std::move(responder), retry ? RetryReply() : OutcomeReply(Refusal(tracked.status()))});
    }
  }
  Send(std::move(outbox));
}

absl::StatusOr<Coordinator::TrackedAttemptPtr> Coordinator::JoinLocked(
    const v1::StepRequest& request, Outbox& outbox) {
  if (stopped_) return absl::UnavailableError("stopping");
  const v1::Caller& caller = request.caller();
  const v1::AttemptId& id = caller.attempt();
  if (!launches_.contains({id.job(), id.launch()})) DropPlansLocked(id.job());
  Launch& launch = launches_[{id.job(), id.launch()}];
  launch.used_at = services_.clock.Now();
  const auto [process, is_new] = launch.processes.try_emplace(caller.rank());
  if (is_new) process->second = {caller.process(), request.host()};
  if (process->second.id != caller.process()) {
    return absl::FailedPreconditionError(
        absl::StrCat("another client is already rank ", caller.rank(), " of the launch ",
                     Quoted(id.launch()), "; each start of a job needs a new launch id"));
  }
  if (const auto known = launch.attempts.find(id.number()); known != launch.attempts.end()) {
    return known->second;
  }

  // A report is admitted even while draining, because it may belong to a save that was in flight
  // under an earlier coordinator.
  if (drain_admits_ && !drain_admits_(id) && !request.has_report() &&
      !ContinuesCall(request.task())) {
    return absl::UnavailableError("draining");
  }

  size_t open = 1;
  for (auto it = launch.attempts.begin(); it != launch.attempts.end();) {
    if (it->second->is_open()) ++open;
    const bool drop = !it->second->is_open() && launch.attempts.size() > kEndedAttemptsKept;
    it = drop ? launch.attempts.erase(it) : std::next(it);
  }
  SK_RETURN_IF_ERROR(CheckLimit(open, kMaxOpenAttemptsPerLaunch, "open attempts of one launch"));
  const auto is_of_job = [&](const TrackedAttemptPtr& other) {
    return other->id.job() == id.job();
  };
  SK_RETURN_IF_ERROR(CheckLimit(std::count_if(open_.begin(), open_.end(), is_of_job) + 1,
                                kMaxOpenAttemptsPerJob, "open attempts of one job"));
  SK_RETURN_IF_ERROR(CheckLimit(open_.size() + 1, kMaxOpenAttempts, "open attempts"));

  const v1::Task& task = request.task();
  auto tracked = std::make_shared<TrackedAttempt>(TrackedAttempt{
      id, Attempt(request, launch.last_inputs, launch.used_at), MakeWork(id, task, launch),
      Timeline(id, task, services_.clock.WallTime()), launch.used_at});
  launch.attempts.emplace(id.number(), tracked);
  open_.push_back(tracked);
  outbox.tasks.emplace_back(
      [this, tracked, plan_id = request.report().ticket()] { Begin(tracked, plan_id); });
  return tracked;
}

std::unique_ptr<Work> Coordinator::MakeWork(const v1::AttemptId& id, const v1::Task& task,
                                            const Launch& launch) const {
  if (IsFastSave(task)) return MakeFastSaveWork(services_, id, task, launch.cache);
  if (IsFlush(task)) return MakeFlushWork(services_, id, task);
  if (task.has_save()) return MakeSaveWork(services_, id, task, launch.cache);
  if (task.has_load()) return MakeLoadWork(services_, id, task, launch.surveys);
  if (task.has_tier()) return MakeTierWork(services_, id, task, launch.surveys);
  return MakeCollectiveWork(services_, id, task);
}

void Coordinator::DropPlansLocked(const std::string& job) {
  for (auto it = launches_.lower_bound({job, ""}); it != launches_.end() && it->first.first == job;
       ++it) {
    it->second.last_inputs.reset();
    it->second.cache->DropPlan();
  }
}

v1::HeartbeatReply Coordinator::Heartbeat(const v1::HeartbeatRequest& request) {
  const v1::Caller& caller = request.caller();
  const absl::MutexLock lock(&mu_);
  const auto launch = launches_.find({caller.attempt().job(), caller.attempt().launch()});
  if (launch == launches_.end()) return {};
  const auto tracked = launch->second.attempts.find(caller.attempt().number());
  const auto process = launch->second.processes.find(caller.rank());
  if (tracked == launch->second.attempts.end() ||
      (process != launch->second.processes.end() && process->second.id != caller.process())) {
    return {};
  }
  return tracked->second->attempt.OnHeartbeat(request, services_.clock.Now());
}

void Coordinator::ExpireOverdue() {
  const absl::Time now = services_.clock.Now();
  ApplyToOpen([](const v1::AttemptId&) { return true; },
              [&](Attempt& attempt, Effects& effects) { attempt.Expire(now, effects); });
  const absl::MutexLock lock(&mu_);
  ForgetIdleLocked(now);
}

void Coordinator::ForgetIdleLocked(absl::Time now) {
  std::vector<std::pair<absl::Time, const LaunchKey*>> idle;
  for (const auto& [key, launch] : launches_) {
    const auto is_open = [](const auto& entry) { return entry.second->is_open(); };
    if (std::none_of(launch.attempts.begin(), launch.attempts.end(), is_open)) {
      idle.emplace_back(launch.used_at, &key);
    }
  }
  std::stable_sort(idle.begin(), idle.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  for (size_t i = 0; i < idle.size(); ++i) {
    if (i >= kIdleLaunchesKept || now - idle[i].first > kIdleLaunchLifetime) {
      launches_.erase(launches_.find(*idle[i].second));
    }
  }
}

std::vector<AttemptProgress> Coordinator::ProgressOfOpenAttempts(
    absl::FunctionRef<bool(const v1::AttemptId&)> filter) {
  std::vector<AttemptProgress> attempts;
  {
    const absl::MutexLock lock(&mu_);
    for (const TrackedAttemptPtr& tracked : open_) {
      if (!filter(tracked->id)) continue;
      AttemptProgress& progress = attempts.emplace_back();
      progress.summary = tracked->timeline.Summarize(tracked->attempt.moved(), nullptr,
                                                     services_.clock.WallTime());
      progress.now = services_.clock.Now();
      progress.stage_began_at = tracked->stage_began_at;
      tracked->attempt.Describe(progress);
      for (const auto& [rank, process] :
           launches_.at({tracked->id.job(), tracked->id.launch()}).processes) {
        if (rank < progress.ranks.size()) progress.ranks[rank].status.host = process.host;
      }
    }
  }
  for (AttemptProgress& progress : attempts) Judge(progress);
  return attempts;
}

std::vector<v1::AttemptSummary> Coordinator::Cancel(const std::string& job,
                                                    const absl::Status& cause) {
  const auto is_its = [&](const v1::AttemptId& id) { return id.job() == job; };
  std::vector<v1::AttemptSummary> attempts;
  for (AttemptProgress& progress : ProgressOfOpenAttempts(is_its))
    attempts.push_back(std::move(progress.summary));
  // Do not cancel an attempt that has begun since the list was made, because the caller would not
  // be told of it.
  const auto was_seen = [&](const v1::AttemptId& id) {
    return is_its(id) && std::any_of(attempts.begin(), attempts.end(), [&](const auto& attempt) {
             return attempt.launch() == id.launch() && attempt.number() == id.number();
           });
  };
  ApplyToOpen(was_seen, [&](Attempt& attempt, Effects& effects) {
    attempt.Cancel(cause, services_.clock.Now(), effects);
  });
  return attempts;
}

void Coordinator::BeginDrain(std::function<bool(const v1::AttemptId&)> admits) {
  const absl::MutexLock lock(&mu_);
  drain_admits_ = std::move(admits);
}

bool Coordinator::draining() {
  const absl::MutexLock lock(&mu_);
  return drain_admits_ != nullptr;
}

bool Coordinator::busy() {
  const absl::MutexLock lock(&mu_);
  const auto awaits_acceptance = [&](const auto& entry) {
    if (entry.second.attempts.empty()) return false;
    const TrackedAttempt& last = *entry.second.attempts.rbegin()->second;
    return last.attempt.task().load().then_accept() && last.attempt.outcome()->code() == 0 &&
           services_.clock.Now() - entry.second.used_at <
               absl::Milliseconds(last.attempt.task().lease_ms());
  };
  return !open_.empty() || std::any_of(launches_.begin(), launches_.end(), awaits_acceptance);
}

void Coordinator::Stop() {
  {
    const absl::MutexLock lock(&mu_);
    stopped_ = true;
  }
  ApplyToOpen([](const v1::AttemptId&) { return true; }, &Attempt::Dismiss);
}

void Coordinator::ApplyLocked(const TrackedAttemptPtr& tracked, Event event, Outbox& outbox) {
  const bool was_open = tracked->is_open();
  Effects effects;
  event(tracked->attempt, effects);
  std::move(effects.replies.begin(), effects.replies.end(), std::back_inserter(outbox.replies));
  if (!effects.former_members.empty()) {
    outbox.former_members.push_back(std::move(effects.former_members));
  }
  if (effects.plan) {
    if (tracked->attempt.task().has_save() && !IsFlush(tracked->attempt.task())) {
      launches_.at({tracked->id.job(), tracked->id.launch()}).last_inputs = effects.plan;
    }
    outbox.tasks.emplace_back([this, tracked, inputs = std::move(effects.plan)] {
      absl::StatusOr<Planned> planned = Plan(*tracked, *inputs);
      Apply(tracked, [&](Attempt& attempt, Effects& next) {
        attempt.OnPlanned(std::move(planned), services_.clock.Now(), next);
      });
    });
  }
  if (effects.finish) {
    outbox.tasks.emplace_back([this, tracked, finish = *std::move(effects.finish)]() mutable {
      absl::StatusOr<v1::Outcome> outcome = tracked->work->Finish(std::move(finish));
      Apply(tracked,
            [&](Attempt& attempt, Effects& next) { attempt.OnFinished(std::move(outcome), next); });
    });
  }
  if (effects.record) {
    outbox.tasks.emplace_back([this, tracked, failure = *std::move(effects.record)] {
      Record(*tracked, failure);
      Apply(tracked, &Attempt::OnRecorded);
    });
  }
  for (std::string& plan_id : effects.discard) {
    outbox.tasks.emplace_back(
        [tracked, plan_id = std::move(plan_id)] { tracked->work->Discard(plan_id); });
  }
  const v1::AttemptSummary::State state = tracked->attempt.state();
  if (state != v1::AttemptSummary::STATE_UNSPECIFIED && state != tracked->timeline.state()) {
    tracked->timeline.Enter(state, services_.clock.WallTime());
    tracked->stage_began_at = services_.clock.Now();
  }
  if (was_open && !tracked->is_open()) {
    std::function<void()> store = services_.history.Add(tracked->timeline.Summarize(
        tracked->attempt.moved(), tracked->attempt.outcome(), services_.clock.WallTime()));
    if (store) outbox.tasks.push_back(std::move(store));
    const auto code = static_cast<absl::StatusCode>(tracked->attempt.outcome()->code());
    if (code == absl::StatusCode::kResourceExhausted) DropPlansLocked(tracked->id.job());
    tracked->path_lock.reset();
    std::erase(open_, tracked);
  }
}

void Coordinator::Apply(const TrackedAttemptPtr& tracked, Event event) {
  Outbox outbox;
  {
    const absl::MutexLock lock(&mu_);
    ApplyLocked(tracked, event, outbox);
  }
  Send(std::move(outbox));
}

void Coordinator::ApplyToOpen(absl::FunctionRef<bool(const v1::AttemptId&)> filter, Event event) {
  Outbox outbox;
  {
    const absl::MutexLock lock(&mu_);
    const std::vector<TrackedAttemptPtr> open = open_;
    for (const TrackedAttemptPtr& tracked : open) {
      if (filter(tracked->id)) ApplyLocked(tracked, event, outbox);
    }
  }
  Send(std::move(outbox));
}

void Coordinator::Send(Outbox outbox) {
  for (std::function<void()>& task : outbox.tasks) executor_.Post(std::move(task));
  for (Effects::Reply& reply : outbox.replies) {
    // Free the request before replying, because the rank's next call may need the memory quota that
    // this request holds.
    reply.arrival.reset();
    reply.responder(*std::exchange(reply.reply, nullptr));
  }
}

void Coordinator::Begin(const TrackedAttemptPtr& tracked, const std::string& reported_plan_id) {
  const v1::Task& task = tracked->attempt.task();
  // An error is ignored here. If the path cannot be resolved, Open fails too and gives the cause.
  const std::string folder =
      UsesStore(task) ? services_.stores.Resolve(task.path()).value_or("") : "";
  PathLocks::Lock path_lock;
  if (!folder.empty()) {
    path_lock = services_.runs.locks().LockShared(folder, [this, tracked, reported_plan_id] {
      executor_.Post([this, tracked, reported_plan_id] { Begin(tracked, reported_plan_id); });
    });
    if (!path_lock) return;
  }
  absl::StatusOr<Opened> opened = Open(*tracked, reported_plan_id);
  Apply(tracked, [&](Attempt& attempt, Effects& effects) {
    if (tracked->is_open()) tracked->path_lock = std::move(path_lock);
    if (!folder.empty()) tracked->timeline.SetFolder(folder);
    attempt.OnOpened(std::move(opened), services_.clock.Now(), effects);
  });
}

absl::StatusOr<Opened> Coordinator::Open(const TrackedAttempt& tracked,
                                         const std::string& reported_plan_id) {
  const auto found = services_.catalog.FindAttempt(tracked.id);
  SK_RETURN_IF_ERROR(FromCatalog(found.status()));
  const std::optional<v1::AttemptRecord>& record = *found;
  if (record && record->has_outcome()) {
    // The coordinator that recorded this failure may have died before it cleaned up.
    if (record->outcome().code() != 0) tracked.work->Discard(reported_plan_id);
    return Opened{record->outcome()};
  }
  absl::Status admitted = FromCatalog(services_.catalog.AdmitLaunch(tracked.id));
  if (tracked.attempt.task().path().empty()) return Opened();
  // A commit stands even if its launch has since been superseded.
  SK_ASSIGN_OR_RETURN(Opened opened, tracked.work->Open(record, reported_plan_id));
  if (admitted.ok() || opened.outcome) return opened;
  tracked.work->Discard(opened.resumed_plan_id.empty() ? reported_plan_id : opened.resumed_plan_id);
  return admitted;
}

absl::StatusOr<Planned> Coordinator::Plan(const TrackedAttempt& tracked, const PlanInputs& inputs) {
  // Only a launch whose ranks have all met can supersede another. A lone survivor of an old
  // launch, which the coordinator may never have seen, therefore disturbs nobody.
  const auto superseded = services_.catalog.PromoteLaunch(tracked.id);
  SK_RETURN_IF_ERROR(FromCatalog(superseded.status()));
  const auto is_superseded = [&](const v1::AttemptId& id) {
    return id.job() == tracked.id.job() &&
           std::find(superseded->begin(), superseded->end(), id.launch()) != superseded->end();
  };
  ApplyToOpen(is_superseded, [&](Attempt& attempt, Effects& effects) {
    attempt.Abort(absl::AbortedError(absl::StrCat("the newer launch ", Quoted(tracked.id.launch()),
                                                  " of the job has superseded this one")),
                  effects);
  });
  return tracked.work->Plan(inputs, quota_.Tab(tracked.id.job()));
}

void Coordinator::Record(const TrackedAttempt& tracked, const v1::Outcome& failure) {
  // Do not record an Unknown outcome, because a later look at the folder can still settle it.
  if (failure.code() == static_cast<uint32_t>(absl::StatusCode::kUnknown)) return;
  const absl::Status status =
      services_.catalog.RecordOutcome(tracked.id, tracked.attempt.task(), failure);
  if (status.ok()) return;
  LogWarning("catalog", status.message());
  // The failure could not be recorded, so discard the plan before any rank hears of the failure.
  // Otherwise the next coordinator could resume the save and commit it.
  tracked.work->Discard(failure.voided_ticket());
}

}  // namespace shardkeep
