#include "server/rendezvous/attempt_progress.h"

#include <algorithm>
#include <map>

#include "common/format/rank_ranges.h"

namespace shardkeep {
namespace {

using Report = v1::RankReport;

constexpr int kMissedHeartbeats = 3;
constexpr size_t kLaggardsListed = 16;

double PartDone(const RankStatus& status) {
  if (status.total_bytes == 0) return 0;
  return std::min(static_cast<double>(status.done_bytes) / static_cast<double>(status.total_bytes),
                  1.0);
}

absl::Duration TimeNeeded(const AttemptProgress& progress, const RankProgress& rank) {
  if (rank.ready_at) return *rank.ready_at - progress.stage_began_at;
  const absl::Duration elapsed = progress.now - progress.stage_began_at;
  const absl::Duration sampled = rank.status.heard_at - progress.stage_began_at;
  // Do not extrapolate from a rank's first moments, which say little about its pace.
  if (progress.summary.state() != v1::AttemptSummary::STATE_MOVING ||
      rank.status.total_bytes == 0 || sampled < progress.heartbeat_interval) {
    return elapsed;
  }
  const double part = PartDone(rank.status);
  return part == 0 ? absl::InfiniteDuration() : std::max(elapsed, sampled / part);
}

char MapCharacter(const RankProgress& rank) {
  if (rank.state != Report::STATE_WORKING) return "?SML?D"[rank.state];
  return static_cast<char>('0' + std::min(static_cast<int>(10 * PartDone(rank.status)), 9));
}

}  // namespace

void Judge(AttemptProgress& progress) {
  std::vector<absl::Duration> needs;
  for (RankProgress& rank : progress.ranks) {
    if (!rank.joined) {
      rank.state = Report::STATE_MISSING;
      continue;
    }
    if (!rank.reported &&
        progress.now - rank.status.heard_at > kMissedHeartbeats * progress.heartbeat_interval) {
      rank.state = Report::STATE_SILENT;
      continue;
    }
    rank.state = rank.ready_at ? Report::STATE_DONE : Report::STATE_WORKING;
    rank.needs = TimeNeeded(progress, rank);
    // Leave ranks with nothing to write, such as most replicas, out of the median, because they are
    // no measure for the ranks that do write.
    if (!rank.reported || rank.status.total_bytes > 0) needs.push_back(rank.needs);
  }
  if (needs.empty() || progress.now - progress.stage_began_at < 2 * progress.heartbeat_interval)
    return;
  const auto median = needs.begin() + std::ssize(needs) / 2 - (needs.size() % 2 == 0 ? 1 : 0);
  std::nth_element(needs.begin(), median, needs.end());
  for (RankProgress& rank : progress.ranks) {
    if (rank.state == Report::STATE_WORKING &&
        rank.needs > 2 * *median + progress.heartbeat_interval) {
      rank.state = Report::STATE_SLOW;
    }
  }
}

v1::RankReport ReportOn(const AttemptProgress& progress, uint32_t rank) {
  const RankProgress& described = progress.ranks[rank];
  Report report;
  report.set_rank(rank);
  report.set_state(described.state);
  report.set_host(described.status.host);
  report.set_phase(described.status.phase);
  report.set_done_bytes(described.status.done_bytes);
  report.set_total_bytes(described.status.total_bytes);
  if (described.joined) {
    report.set_unheard_seconds(absl::ToDoubleSeconds(progress.now - described.status.heard_at));
  }
  return report;
}

v1::AttemptStatus StatusOf(const AttemptProgress& progress, bool with_rank_map) {
  v1::AttemptStatus status;
  *status.mutable_attempt() = progress.summary;
  status.set_stalled_seconds(absl::ToDoubleSeconds(progress.now - progress.progress_at));
  std::map<Report::State, std::vector<uint32_t>> by_state;
  for (uint32_t rank = 0; rank < progress.ranks.size(); ++rank) {
    by_state[progress.ranks[rank].state].push_back(rank);
    if (with_rank_map) status.mutable_rank_map()->push_back(MapCharacter(progress.ranks[rank]));
  }
  for (auto& [state, ranks] : by_state) {
    v1::AttemptStatus::Tally& tally = *status.add_tallies();
    tally.set_state(state);
    tally.set_count(ranks.size());
    tally.set_ranks(FormatRanges(ToRanges(ranks)));
    if (state >= Report::STATE_WORKING) continue;
    std::stable_sort(ranks.begin(), ranks.end(), [&](uint32_t a, uint32_t b) {
      return progress.ranks[a].needs > progress.ranks[b].needs;
    });
    ranks.resize(std::min(ranks.size(), kLaggardsListed - status.laggards_size()));
    for (const uint32_t rank : ranks) *status.add_laggards() = ReportOn(progress, rank);
  }
  return status;
}

}  // namespace shardkeep
