#include "server/rendezvous/coordinator.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/base/log.h"
#include "server/rendezvous/collective_work.h"
#include "server/rendezvous/load_work.h"

namespace shardkeep {
namespace {

// Older outcomes are read back from the catalog.
constexpr size_t kEndedAttemptsKept = 4;
// A launch that is forgotten only has to send its plans again.
constexpr size_t kIdleLaunchesKept = 256;
constexpr absl::Duration kIdleLaunchLifetime = absl::Hours(24);

// Callers take DataLoss as proof that a checkpoint is damaged.
absl::Status FromCatalog(const absl::Status& status) {
  return absl::IsDataLoss(status) ? absl::InternalError(status.message()) : status;
}

}  // namespace

void Coordinator::Step(v1::StepRequest request, Responder responder) {
  absl::StatusOr<Arrival> arrival = ParseArrival(std::move(request), allowance_);
  if (!arrival.ok()) {
    responder(*OutcomeReply(Refusal(arrival.status())));
    return;
  }
  Outbox outbox;
  {
    const absl::MutexLock lock(&mu_);
    const absl::StatusOr<SessionPtr> session = JoinLocked(arrival->request, outbox);
    if (session.ok()) {
      const auto step = [&](Attempt& attempt, Effects& effects) {
        attempt.OnStep(*std::move(arrival), std::move(responder), services_.clock.Now(), effects);
      };
      ApplyLocked(*session, step, outbox);
    } else {
      // A rank that has reported may belong to a commit, so it is never turned away for good.
      const bool retry =
          absl::IsUnavailable(session.status()) ||
          (arrival->request.has_report() && absl::IsResourceExhausted(session.status()));
      outbox.replies.push_back(
          {std::move(responder), retry ? RetryReply() : OutcomeReply(Refusal(session.status()))});
    }
  }
  Send(std::move(outbox));
}

absl::StatusOr<Coordinator::SessionPtr> Coordinator::JoinLocked(const v1::StepRequest& request,
                                                                Outbox& outbox) {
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
  if (const auto known = launch.sessions.find(id.number()); known != launch.sessions.end()) {
    return known->second;
  }

  // A report may belong to a save that was in flight under an earlier coordinator.
  if (drain_admits_ && !drain_admits_(id) && !request.has_report() &&
      !request.task().collective().continues_call()) {
    return absl::UnavailableError("draining");
  }

  size_t open = 1;
  for (auto it = launch.sessions.begin(); it != launch.sessions.end();) {
    if (it->second->is_open()) ++open;
    const bool drop = !it->second->is_open() && launch.sessions.size() > kEndedAttemptsKept;
    it = drop ? launch.sessions.erase(it) : std::next(it);
  }
  SK_RETURN_IF_ERROR(CheckLimit(open, kMaxOpenAttemptsPerLaunch, "open attempts of one launch"));
  const auto is_of_job = [&](const SessionPtr& other) { return other->id.job() == id.job(); };
  SK_RETURN_IF_ERROR(CheckLimit(std::count_if(open_.begin(), open_.end(), is_of_job) + 1,
                                kMaxOpenAttemptsPerJob, "open attempts of one job"));
  SK_RETURN_IF_ERROR(CheckLimit(open_.size() + 1, kMaxOpenAttempts, "open attempts"));

  const v1::Task& task = request.task();
  std::unique_ptr<Work> work;
  if (task.has_save()) work = MakeSaveWork(services_, id, task, launch.cache);
  if (task.has_load()) work = MakeLoadWork(services_, id, task);
  if (task.has_collective()) work = MakeCollectiveWork(services_, id, task);
  auto session = std::make_shared<Session>(
      Session{id, Attempt(request, launch.last_inputs, launch.used_at), std::move(work),
              Timeline(id, task, services_.clock.WallTime()), launch.used_at});
  launch.sessions.emplace(id.number(), session);
  open_.push_back(session);
  outbox.tasks.emplace_back(
      [this, session, ticket = request.report().ticket()] { Begin(session, ticket); });
  return session;
}

void Coordinator::DropPlansLocked(const std::string& job) {
  for (auto it = launches_.lower_bound({job, ""}); it != launches_.end() && it->first.first == job;
       ++it) {
    it->second.last_inputs.reset();
    it->second.cache->Keep(nullptr);
  }
}

v1::HeartbeatReply Coordinator::Heartbeat(const v1::HeartbeatRequest& request) {
  const v1::Caller& caller = request.caller();
  const absl::MutexLock lock(&mu_);
  const auto launch = launches_.find({caller.attempt().job(), caller.attempt().launch()});
  if (launch == launches_.end()) return {};
  const auto session = launch->second.sessions.find(caller.attempt().number());
  const auto process = launch->second.processes.find(caller.rank());
  if (session == launch->second.sessions.end() ||
      (process != launch->second.processes.end() && process->second.id != caller.process())) {
    return {};
  }
  return session->second->attempt.OnHeartbeat(request, services_.clock.Now());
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
    if (std::none_of(launch.sessions.begin(), launch.sessions.end(), is_open)) {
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

std::vector<Survey> Coordinator::SurveyOpen(absl::FunctionRef<bool(const v1::AttemptId&)> filter) {
  std::vector<Survey> surveys;
  {
    const absl::MutexLock lock(&mu_);
    for (const SessionPtr& session : open_) {
      if (!filter(session->id)) continue;
      Survey& survey = surveys.emplace_back();
      survey.summary = session->timeline.Summarize(session->attempt.moved(), nullptr,
                                                   services_.clock.WallTime());
      survey.now = services_.clock.Now();
      survey.stage_began_at = session->stage_began_at;
      session->attempt.Describe(survey);
      for (const auto& [rank, process] :
           launches_.at({session->id.job(), session->id.launch()}).processes) {
        if (rank < survey.ranks.size()) survey.ranks[rank].status.host = process.host;
      }
    }
  }
  for (Survey& survey : surveys) Judge(survey);
  return surveys;
}

std::vector<v1::AttemptSummary> Coordinator::Cancel(const std::string& job,
                                                    const absl::Status& cause) {
  const auto is_its = [&](const v1::AttemptId& id) { return id.job() == job; };
  std::vector<v1::AttemptSummary> attempts;
  for (Survey& survey : SurveyOpen(is_its)) attempts.push_back(std::move(survey.summary));
  // Not one that has begun since, which the caller would not be told of.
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
    if (entry.second.sessions.empty()) return false;
    const Session& last = *entry.second.sessions.rbegin()->second;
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

void Coordinator::ApplyLocked(const SessionPtr& session, Event event, Outbox& outbox) {
  const bool was_open = session->is_open();
  Effects effects;
  event(session->attempt, effects);
  std::move(effects.replies.begin(), effects.replies.end(), std::back_inserter(outbox.replies));
  if (!effects.former_members.empty()) {
    outbox.former_members.push_back(std::move(effects.former_members));
  }
  if (effects.plan) {
    if (session->attempt.task().has_save()) {
      launches_.at({session->id.job(), session->id.launch()}).last_inputs = effects.plan;
    }
    outbox.tasks.emplace_back([this, session, inputs = std::move(effects.plan)] {
      absl::StatusOr<Planned> planned = Plan(*session, *inputs);
      Apply(session, [&](Attempt& attempt, Effects& next) {
        attempt.OnPlanned(std::move(planned), services_.clock.Now(), next);
      });
    });
  }
  if (effects.finish) {
    outbox.tasks.emplace_back([this, session, finish = *std::move(effects.finish)]() mutable {
      absl::StatusOr<v1::Outcome> outcome = session->work->Finish(std::move(finish));
      Apply(session,
            [&](Attempt& attempt, Effects& next) { attempt.OnFinished(std::move(outcome), next); });
    });
  }
  if (effects.record) {
    outbox.tasks.emplace_back([this, session, failure = *std::move(effects.record)] {
      Record(*session, failure);
      Apply(session, &Attempt::OnRecorded);
    });
  }
  for (std::string& ticket : effects.discard) {
    outbox.tasks.emplace_back(
        [session, ticket = std::move(ticket)] { session->work->Discard(ticket); });
  }
  const v1::AttemptSummary::State state = session->attempt.state();
  if (state != v1::AttemptSummary::STATE_UNSPECIFIED && state != session->timeline.state()) {
    session->timeline.Enter(state, services_.clock.WallTime());
    session->stage_began_at = services_.clock.Now();
  }
  if (was_open && !session->is_open()) {
    std::function<void()> store = services_.history.Add(session->timeline.Summarize(
        session->attempt.moved(), session->attempt.outcome(), services_.clock.WallTime()));
    if (store) outbox.tasks.push_back(std::move(store));
    const auto code = static_cast<absl::StatusCode>(session->attempt.outcome()->code());
    if (code == absl::StatusCode::kResourceExhausted) DropPlansLocked(session->id.job());
    session->hold.reset();
    std::erase(open_, session);
  }
}

void Coordinator::Apply(const SessionPtr& session, Event event) {
  Outbox outbox;
  {
    const absl::MutexLock lock(&mu_);
    ApplyLocked(session, event, outbox);
  }
  Send(std::move(outbox));
}

void Coordinator::ApplyToOpen(absl::FunctionRef<bool(const v1::AttemptId&)> filter, Event event) {
  Outbox outbox;
  {
    const absl::MutexLock lock(&mu_);
    const std::vector<SessionPtr> open = open_;
    for (const SessionPtr& session : open) {
      if (filter(session->id)) ApplyLocked(session, event, outbox);
    }
  }
  Send(std::move(outbox));
}

void Coordinator::Send(Outbox outbox) {
  for (std::function<void()>& task : outbox.tasks) executor_.Post(std::move(task));
  for (Effects::Reply& reply : outbox.replies) {
    // First, since the rank's next call may need the memory that this one is charged.
    reply.arrival.reset();
    reply.responder(*std::exchange(reply.reply, nullptr));
  }
}

void Coordinator::Begin(const SessionPtr& session, const std::string& reported_ticket) {
  const std::string& path = session->attempt.task().path();
  // If the path cannot be resolved, opening it fails too, and says why.
  const std::string folder = path.empty() ? "" : services_.storage.Resolve(path).value_or("");
  Usage::Hold hold;
  if (!folder.empty()) {
    hold = services_.runs.usage().Use(folder, [this, session, reported_ticket] {
      executor_.Post([this, session, reported_ticket] { Begin(session, reported_ticket); });
    });
    if (!hold) return;
  }
  absl::StatusOr<Opened> opened = Open(*session, reported_ticket);
  Apply(session, [&](Attempt& attempt, Effects& effects) {
    if (session->is_open()) session->hold = std::move(hold);
    if (!folder.empty()) session->timeline.SetFolder(folder);
    attempt.OnOpened(std::move(opened), services_.clock.Now(), effects);
  });
}

absl::StatusOr<Opened> Coordinator::Open(const Session& session,
                                         const std::string& reported_ticket) {
  const auto found = services_.catalog.FindAttempt(session.id);
  SK_RETURN_IF_ERROR(FromCatalog(found.status()));
  const std::optional<v1::AttemptRecord>& record = *found;
  if (record && record->has_outcome()) {
    // The coordinator that gave this verdict may have died before it cleaned up.
    if (record->outcome().code() != 0) session.work->Discard(reported_ticket);
    return Opened{record->outcome()};
  }
  const absl::Status admitted = FromCatalog(services_.catalog.AdmitLaunch(session.id));
  if (session.attempt.task().path().empty()) return Opened();
  // A commit stands even if its launch has since been superseded.
  SK_ASSIGN_OR_RETURN(Opened opened, session.work->Open(record, reported_ticket));
  if (admitted.ok() || opened.outcome) return opened;
  session.work->Discard(opened.resumed_ticket.empty() ? reported_ticket : opened.resumed_ticket);
  return admitted;
}

absl::StatusOr<Planned> Coordinator::Plan(const Session& session, const PlanInputs& inputs) {
  // Only a launch whose ranks have all met can supersede another. A lone survivor of an old
  // launch, which the coordinator may never have seen, therefore disturbs nobody.
  const auto superseded = services_.catalog.PromoteLaunch(session.id);
  SK_RETURN_IF_ERROR(FromCatalog(superseded.status()));
  const auto is_superseded = [&](const v1::AttemptId& id) {
    return id.job() == session.id.job() &&
           std::find(superseded->begin(), superseded->end(), id.launch()) != superseded->end();
  };
  ApplyToOpen(is_superseded, [&](Attempt& attempt, Effects& effects) {
    attempt.Abort(absl::AbortedError(absl::StrCat("the newer launch ", Quoted(session.id.launch()),
                                                  " of the job has superseded this one")),
                  effects);
  });
  return session.work->Plan(inputs, allowance_.Tab(session.id.job()));
}

void Coordinator::Record(const Session& session, const v1::Outcome& failure) {
  // A doubt is no verdict: a later look at the folder can settle it.
  if (failure.code() == static_cast<uint32_t>(absl::StatusCode::kUnknown)) return;
  const absl::Status status =
      services_.catalog.RecordOutcome(session.id, session.attempt.task(), failure);
  if (status.ok()) return;
  LogWarning("catalog", status.message());
  // Before any rank hears of the failure, or the next coordinator could resume and commit it.
  session.work->Discard(failure.voided_ticket());
}

}  // namespace shardkeep
