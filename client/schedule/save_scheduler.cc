#include "client/schedule/save_scheduler.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/rank_ranges.h"
#include "common/protocol/messages.h"

namespace shardkeep {
namespace {

constexpr size_t kStepsTimed = 5;
// A rank asks for enough steps to last this many poll intervals, so that one late reply does not
// stall it.
constexpr double kPollsCovered = 2.5;
// Allow for a step that is this many times as fast as usual.
constexpr double kStepMargin = 1.25;
constexpr auto kPollPatience = std::chrono::seconds(10);

}  // namespace

SaveScheduler::SaveScheduler(Link& link, const ClientOptions& options, v1::Caller caller,
                             std::string host)
    : link_(link),
      options_(options),
      caller_(std::move(caller)),
      host_(std::move(host)),
      interval_(PaceInterval(options.world_size)),
      trap_(options.preemption_signals),
      preemptions_answered_(PreemptionsAnswered()),
      preemptions_sent_(preemptions_answered_),
      poller_([this] { Poll(); }) {}

SaveScheduler::~SaveScheduler() {
  {
    const Lock lock(mu_);
    stopping_ = true;
  }
  changed_.notify_all();
  poller_.join();
}

bool SaveScheduler::preempted() {
  const Lock lock(mu_);
  return preempted_;
}

absl::Duration SaveScheduler::StepTime() const {
  if (step_times_.empty()) return absl::InfiniteDuration();
  std::vector<absl::Duration> times(step_times_.begin(), step_times_.end());
  std::sort(times.begin(), times.end());
  return std::max(times[(times.size() - 1) / 2], absl::Microseconds(1));
}

// Returns how many steps to ask for in advance. A job with slow steps asks for its next step only
// when that step is near, so that a requested save can still fall on it.
uint64_t SaveScheduler::StepsAhead() const {
  if (step_times_.empty()) return 1;
  const absl::Duration into_step =
      std::min(kStepMargin * absl::FromChrono(Steady::now() - passed_at_), StepTime());
  return std::min<uint64_t>((into_step + kPollsCovered * interval_) / StepTime(), kMaxStepsAhead);
}

v1::PaceRequest SaveScheduler::Request() const {
  v1::PaceRequest request;
  *request.mutable_caller() = caller_;
  request.set_host(host_);
  request.set_world_size(options_.world_size);
  request.set_tick(passed_);
  request.set_step(step_);
  request.set_wanted(std::max(tick_, passed_ + StepsAhead()));
  request.set_granted(granted_);
  for (const auto& [tick, preempted] : due_) {
    v1::DueTick& due = *request.add_due();
    due.set_tick(tick);
    due.set_preempted(preempted);
  }
  request.set_preempted(Preemptions() > preemptions_answered_);
  return request;
}

void SaveScheduler::Poll() {
  Lock lock(mu_);
  changed_.wait(lock, [&] { return stopping_ || tick_ > 0; });
  const absl::Duration shortest_pause = interval_ / 32;
  absl::Duration pause = shortest_pause;
  while (!stopping_) {
    preemptions_sent_ = Preemptions();
    const v1::PaceRequest request = Request();
    hurry_ = false;
    lock.unlock();
    const Steady::time_point deadline = Steady::now() + kPollPatience;
    const absl::StatusOr<v1::PaceReply> reply =
        link_.Pace(request, [&] { return stopping_ || Steady::now() > deadline; });
    lock.lock();
    polled_ = reply.status();
    if (reply.ok()) {
      ++answers_;
      granted_ = std::max(granted_, reply->granted());
      for (const v1::DueTick& due : reply->due()) due_[due.tick()] = due.preempted();
      while (due_.size() > kMaxDueTicks) due_.erase(due_.begin());
    }
    changed_.notify_all();
    pause = granted_ >= request.wanted() ? shortest_pause : std::min(2 * pause, interval_);
    // Wait for a random three quarters to all of the interval, so that the ranks do not all call at
    // the same moment.
    const absl::Duration wait = (granted_ >= tick_ ? interval_ : pause) *
                                (768 + static_cast<int>(RandomNumber() % 256)) / 1024;
    changed_.wait_for(lock, absl::ToChronoNanoseconds(wait), [&] { return stopping_ || hurry_; });
  }
}

absl::Status SaveScheduler::NameAbsent(Lock& lock) {
  v1::PaceRequest request = Request();
  request.set_name_absent(true);
  lock.unlock();
  const Steady::time_point deadline = Steady::now() + kPollPatience;
  const auto reply = link_.Pace(request, [&] { return Steady::now() > deadline; });
  lock.lock();
  SK_RETURN_IF_ERROR(reply.status());
  if (!reply->has_absent() || !ValidRanges(reply->absent(), options_.world_size))
    return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat("not all ranks have called it after ",
                                                  FormatSeconds(options_.timeout),
                                                  ". Missing: ", FormatRanges(reply->absent())));
}

absl::Status SaveScheduler::AwaitGrant(Lock& lock, Interruption& interruption) {
  // Time is counted in slices and not by the clock, so that time in which this process was frozen
  // does not count toward a timeout.
  const absl::Duration slice = absl::FromChrono(Interruption::kInterval);
  absl::Duration waited;
  absl::Duration unanswered;
  polled_ = absl::OkStatus();
  for (uint64_t answers = answers_; granted_ < tick_;) {
    if (!polled_.ok() && !absl::IsUnavailable(polled_)) return polled_;
    if (std::exchange(answers, answers_) != answers_) unanswered = absl::ZeroDuration();
    if (unanswered > options_.coordinator_timeout + interval_) {
      return absl::UnavailableError(
          absl::StrCat("the coordinator has not answered for ",
                       absl::FormatDuration(options_.coordinator_timeout)));
    }
    if (waited > options_.timeout && unanswered == absl::ZeroDuration()) {
      SK_RETURN_IF_ERROR(NameAbsent(lock));
    }
    changed_.wait_for(lock, Interruption::kInterval, [&] { return granted_ >= tick_; });
    waited += slice;
    unanswered += slice;
    lock.unlock();  // Unlock, because Fired may run the program's own signal handlers.
    const bool interrupted = interruption.Fired();
    lock.lock();
    if (interrupted) return Interruption::Error();
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> SaveScheduler::ShouldSave(int64_t step, Interruption interruption) {
  Lock lock(mu_);
  // A step counts even if its call fails. Otherwise this rank's ticks would differ from those of
  // the other ranks.
  if (tick_ == 0 || step != step_) {
    if (passed_ > 0) step_times_.push_back(absl::FromChrono(Steady::now() - passed_at_));
    if (step_times_.size() > kStepsTimed) step_times_.pop_front();
    ++tick_;
    step_ = step;
  }
  if (passed_ == tick_) return due_.contains(tick_);
  if (granted_ < tick_) {
    hurry_ = true;
    changed_.notify_all();
    SK_RETURN_IF_ERROR(Annotate(AwaitGrant(lock, interruption), "should_save failed"));
  }
  passed_ = tick_;
  passed_at_ = Steady::now();
  const auto due = due_.find(tick_);
  if (due != due_.end() && due->second) {
    preempted_ = true;
    preemptions_sent_ = preemptions_answered_ = Preemptions();
    AnswerPreemptions(preemptions_answered_);
  }
  const uint64_t left = granted_ - tick_;
  const bool runs_out = left < StepsAhead() - StepsAhead() / 2 &&
                        (tick_ == 1 || static_cast<int64_t>(left + 1) * StepTime() < interval_);
  if (runs_out || Preemptions() > preemptions_sent_) {
    hurry_ = true;
    changed_.notify_all();
  }
  return due != due_.end();
}

}  // namespace shardkeep
