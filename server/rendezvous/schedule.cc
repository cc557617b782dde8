#include "server/rendezvous/schedule.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/rank_ranges.h"
#include "common/protocol/messages.h"

namespace shardkeep {
namespace {

constexpr size_t kMaxPacedLaunches = 4096;
// A launch that is silent for this long is forgotten. If it calls again, it is treated as it would
// be after a restart of the coordinator.
constexpr absl::Duration kPacedLaunchLifetime = absl::Minutes(10);
constexpr uint32_t kAbsentListed = 16;
// The highest tick allowed. It is far beyond any real run, and far from overflowing.
constexpr uint64_t kMaxTick = uint64_t{1} << 60;

// Returns how long a rank, or a whole launch, may go unheard before it counts as silent.
absl::Duration Patience(uint32_t world_size) {
  return std::max(absl::Seconds(3), 3 * PaceInterval(world_size));
}

}  // namespace

absl::StatusOr<v1::PaceReply> Schedule::Pace(const v1::PaceRequest& request) {
  const v1::AttemptId& id = request.caller().attempt();
  const uint32_t rank = request.caller().rank();
  SK_RETURN_IF_ERROR(CheckIdentity(id.job(), id.launch(), rank, request.world_size()));
  SK_RETURN_IF_ERROR(CheckLimit(request.due_size(), kMaxDueTicks, "due ticks"));
  SK_RETURN_IF_ERROR(CheckLimit(std::max(request.wanted(), request.granted()), kMaxTick, "ticks"));

  const absl::MutexLock lock(&mu_);
  const std::pair key(id.job(), id.launch());
  if (!launches_.contains(key)) {
    ForgetLocked(launches_.size() < kMaxPacedLaunches ? kPacedLaunchLifetime : absl::Minutes(1));
    SK_RETURN_IF_ERROR(
        CheckLimit(launches_.size() + 1, kMaxPacedLaunches, "launches that call should_save"));
    launches_[key] = {.heard = std::vector<Heard>(request.world_size()),
                      .unheard = request.world_size(),
                      .first_heard_at = clock_.WallTime(),
                      .stepped_at = clock_.Now()};
  }
  Launch& launch = launches_.at(key);
  if (launch.heard.size() != request.world_size()) {
    return Invalid("rank ", rank, " has the world size ", request.world_size(),
                   ", but another rank has ", launch.heard.size());
  }
  launch.heard_at = clock_.Now();
  if (request.tick() > launch.tick) launch.stepped_at = launch.heard_at;
  if (request.tick() >= launch.tick) {
    launch.tick = request.tick();
    launch.step = request.step();
  }
  if (!std::exchange(launch.heard[rank].at, launch.heard_at)) {
    --launch.unheard;
    launch.heard[rank].host = Printable(request.host().substr(0, kMaxNameBytes));
  }
  launch.horizon = std::max(launch.horizon, request.granted());
  for (const v1::DueTick& due : request.due()) launch.due[due.tick()] = due.preempted();
  while (launch.due.size() > kMaxDueTicks) launch.due.erase(launch.due.begin());

  v1::PaceReply reply;
  if (launch.unheard > 0) {
    std::vector<uint32_t> absent;
    for (uint32_t other = 0; request.name_absent() && other < launch.heard.size(); ++other) {
      if (!launch.heard[other].at) absent.push_back(other);
    }
    *reply.mutable_absent() = ToRanges(std::move(absent));
    return reply;
  }
  if (std::exchange(launch.requested, false)) launch.due.try_emplace(launch.horizon + 1, false);
  // One save answers a preemption signal, however many ranks received the signal.
  if (request.preempted() && std::none_of(launch.due.upper_bound(request.tick()), launch.due.end(),
                                          [](const auto& due) { return due.second; })) {
    launch.due[launch.horizon + 1] = true;
  }
  launch.horizon = std::max(launch.horizon, request.wanted());
  launch.owes_save |= launch.AwaitsDueTick();
  reply.set_granted(launch.horizon);
  for (const auto& [tick, preempted] : launch.due) {
    if (tick <= request.granted() || tick > launch.horizon) continue;
    v1::DueTick& due = *reply.add_due();
    due.set_tick(tick);
    due.set_preempted(preempted);
  }
  return reply;
}

absl::StatusOr<v1::SaveReply> Schedule::RequestSave(const std::string& job) {
  const absl::MutexLock lock(&mu_);
  Launch* chosen = nullptr;
  for (auto it = launches_.lower_bound({job, ""}); it != launches_.end(); ++it) {
    if (it->first.first != job) break;
    Launch& launch = it->second;
    if (!IsHeard(launch)) continue;
    if (chosen == nullptr || launch.first_heard_at > chosen->first_heard_at) chosen = &launch;
  }
  if (chosen == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("no running job named ", Quoted(job),
                     " calls should_save, so none would hear the request"));
  }
  if (chosen->unheard > 0) {
    chosen->requested = true;
  } else {
    chosen->due.try_emplace(chosen->horizon + 1, false);
  }
  chosen->owes_save = true;
  v1::SaveReply reply;
  reply.set_step(chosen->step);
  reply.set_within_steps(std::max(chosen->horizon, chosen->tick) + 1 - chosen->tick);
  return reply;
}

std::vector<Schedule::Pacing> Schedule::Launches() {
  const absl::MutexLock lock(&mu_);
  ForgetLocked(kPacedLaunchLifetime);
  std::vector<Pacing> launches;
  for (const auto& [key, launch] : launches_) {
    launches.push_back({key.first, key.second, static_cast<uint32_t>(launch.heard.size()),
                        launch.step, launch.AwaitsDueTick(), launch.first_heard_at,
                        clock_.Now() - launch.heard_at, clock_.Now() - launch.stepped_at});
    if (IsHeard(launch)) ListAbsent(launch, launches.back());
  }
  return launches;
}

bool Schedule::IsHeard(const Launch& launch) const {
  return clock_.Now() - launch.heard_at <= Patience(launch.heard.size());
}

void Schedule::ListAbsent(const Launch& launch, Pacing& pacing) const {
  for (uint32_t rank = 0; rank < launch.heard.size(); ++rank) {
    const Heard& heard = launch.heard[rank];
    // Silence is measured against the launch's last call and not against the present, so that no
    // rank is blamed when the whole job ends.
    if (launch.heard_at - heard.at.value_or(launch.stepped_at) <= Patience(launch.heard.size()))
      continue;
    if (++pacing.absent_count > kAbsentListed) continue;
    v1::RankReport& report = pacing.absent.emplace_back();
    report.set_rank(rank);
    report.set_state(heard.at ? v1::RankReport::STATE_SILENT : v1::RankReport::STATE_MISSING);
    report.set_host(heard.host);
    report.set_unheard_seconds(
        absl::ToDoubleSeconds(clock_.Now() - heard.at.value_or(clock_.Now())));
  }
}

void Schedule::RecordSave(const std::string& job, const std::string& launch) {
  const absl::MutexLock lock(&mu_);
  if (const auto found = launches_.find({job, launch}); found != launches_.end()) {
    found->second.owes_save = false;
  }
}

bool Schedule::OwesSave() {
  const absl::MutexLock lock(&mu_);
  return std::any_of(launches_.begin(), launches_.end(),
                     [&](const auto& entry) { return Owes(entry.second); });
}

bool Schedule::OwesSave(const v1::AttemptId& id) {
  const absl::MutexLock lock(&mu_);
  const auto found = launches_.find({id.job(), id.launch()});
  return found != launches_.end() && Owes(found->second);
}

absl::Duration Schedule::TimeToHear() {
  const absl::MutexLock lock(&mu_);
  absl::Duration longest;
  for (const auto& [key, launch] : launches_) {
    // Allow a second for the launcher to pass the signal on to the ranks.
    if (IsHeard(launch))
      longest = std::max(longest, absl::Seconds(1) + PaceInterval(launch.heard.size()));
  }
  return longest;
}

void Schedule::ForgetLocked(absl::Duration unheard) {
  const absl::Time since = clock_.Now() - unheard;
  std::erase_if(launches_, [&](const auto& entry) { return entry.second.heard_at < since; });
}

}  // namespace shardkeep
