#include "client/protocol/exchange_runner.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/protocol/task.h"

namespace shardkeep {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(20);
constexpr absl::Duration kLongestPause = absl::Seconds(1);
constexpr absl::Duration kFarewellPatience = absl::Seconds(2);
constexpr absl::Duration kHeartbeatPatience = absl::Seconds(10);

absl::Duration SteadyNow() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

ExchangeRunner::ExchangeRunner(Link& link, Exchange exchange, absl::Duration heartbeat_interval,
                               absl::Duration coordinator_timeout, Interruption interruption)
    : link_(link),
      exchange_(std::move(exchange)),
      heartbeat_interval_(heartbeat_interval),
      coordinator_timeout_(coordinator_timeout),
      progress_{std::move(interruption)},
      heart_([this, caller = exchange_.request().caller(), host = exchange_.request().host()] {
        SendHeartbeats(caller, host);
      }) {}

ExchangeRunner::~ExchangeRunner() {
  ended_.Notify();
  heart_.join();
}

void ExchangeRunner::SetPhase(v1::Phase phase) {
  progress_.Restart(0);
  phase_ = phase;
}

Exchange::Next ExchangeRunner::Talk() {
  using Next = Exchange::Next;
  absl::Duration pause = kFirstPause;
  absl::Duration paused;
  while (true) {
    absl::StatusOr<v1::StepReply> reply = absl::CancelledError();
    if (!progress_.cancelled) {
      if (exchange_.request().has_plan()) SetPhase(v1::PHASE_PLANNING);
      if (exchange_.request().has_report()) SetPhase(v1::PHASE_COMMITTING);
      reply = link_.Step(exchange_.request(),
                         [&] { return coordinator_lost_ || progress_.cancelled || MustStop(); });
    }
    if (!reply.ok() && progress_.cancelled) reply = failure_;
    if (reply.ok()) {
      const Next next = exchange_.OnReply(*std::move(reply));
      if (next == Next::kSend) continue;
      if (next != Next::kPauseAndSend) return next;
    } else if (!absl::IsUnavailable(reply.status())) {
      exchange_.GiveUp(reply.status());
      return Next::kDone;
    }
    if (MustStop()) {
      // Do not follow a report with a failure: a report cannot be taken back, and the attempt can
      // end without its sender.
      if (exchange_.request().has_report() || exchange_.request().has_failure()) {
        exchange_.GiveUp(Interruption::Error());
        return Next::kDone;
      }
      Fail(Interruption::Error());
      continue;
    }
    if (coordinator_lost_ || paused > coordinator_timeout_) {
      exchange_.GiveUp(absl::UnavailableError(absl::StrCat(
          "the coordinator has not answered for ", absl::FormatDuration(coordinator_timeout_))));
      return Next::kDone;
    }
    absl::SleepFor(Jittered(pause));
    paused += pause;
    pause = std::min(2 * pause, kLongestPause);
  }
}

bool ExchangeRunner::MustStop() {
  if (!progress_.interruption.Fired()) return false;
  if (!exchange_.request().has_failure()) return true;
  farewell_ends_ = std::min(farewell_ends_, SteadyNow() + kFarewellPatience);
  return SteadyNow() > farewell_ends_;
}

void ExchangeRunner::SendHeartbeats(const v1::Caller& caller, const std::string& host) {
  v1::HeartbeatRequest request;
  *request.mutable_caller() = caller;
  request.set_host(host);
  const absl::Duration patience = std::min(kHeartbeatPatience, coordinator_timeout_);
  absl::Duration unanswered;
  while (!ended_.WaitForNotificationWithTimeout(Jittered(heartbeat_interval_))) {
    request.set_phase(phase_);
    request.set_done_bytes(progress_.done_bytes);
    request.set_total_bytes(progress_.total_bytes);
    const absl::Duration start = SteadyNow();
    const absl::StatusOr<v1::HeartbeatReply> reply = link_.Heartbeat(
        request, [&] { return ended_.HasBeenNotified() || SteadyNow() - start > patience; });
    // The elapsed time is capped, so that time in which this process was frozen does not count
    // against the coordinator.
    unanswered += heartbeat_interval_ + std::min(SteadyNow() - start, patience);
    if (reply.ok()) unanswered = absl::ZeroDuration();
    coordinator_lost_ = unanswered > coordinator_timeout_;
    if (reply.ok() && reply->has_failure()) {
      *failure_.mutable_outcome() = reply->failure();
      progress_.cancelled = true;
      return;
    }
  }
}

}  // namespace shardkeep
