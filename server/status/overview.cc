#include "server/status/overview.h"

#include <algorithm>

#include "common/protocol/operator_text.h"

namespace shardkeep {

std::vector<v1::JobStatus> Overview(std::map<std::string, History::Job> jobs,
                                    const std::vector<AttemptProgress>& in_flight,
                                    const std::vector<Schedule::Pacing>& pacing,
                                    bool with_rank_maps, absl::Time now) {
  for (const Schedule::Pacing& launch : pacing) {
    History::Job& job = jobs[launch.job];
    v1::JobStatus& status = job.status;
    if (status.name().empty()) job.first_seen_at = launch.first_heard_at;
    // Skip a launch other than the job's current one, unless it was heard more recently.
    if (status.launch() != launch.launch && now - launch.unheard < job.last_seen_at) continue;
    job.last_seen_at = std::max(job.last_seen_at, now - launch.unheard);
    status.set_name(launch.job);
    status.set_launch(launch.launch);
    status.set_world_size(launch.world_size);
    status.set_step(launch.step);
    status.set_save_requested(launch.save_requested);
    status.set_step_seconds(absl::ToDoubleSeconds(launch.step_age));
    status.set_absent_count(launch.absent_count);
    status.mutable_absent()->Assign(launch.absent.begin(), launch.absent.end());
  }
  for (const AttemptProgress& progress : in_flight) {
    History::Job& job = jobs[progress.summary.job()];
    RecordActivity(progress.summary, job);
    *job.status.add_in_flight() = StatusOf(progress, with_rank_maps);
    for (const RankProgress& rank : progress.ranks) {
      if (!rank.joined) continue;
      job.last_seen_at = std::max(job.last_seen_at, now - (progress.now - rank.status.heard_at));
    }
  }

  const auto since = [&](absl::Time time) {
    return std::max(absl::ToDoubleSeconds(now - time), 0.);
  };
  std::vector<v1::JobStatus> overview;
  for (auto& [name, job] : jobs) {
    v1::JobStatus& status = overview.emplace_back(std::move(job.status));
    status.set_idle_seconds(since(job.last_seen_at));
    if (status.has_tier()) {
      status.mutable_tier()->set_durable_age_seconds(
          since(FromTimestamp(status.tier().durable_since())));
    }
    if (!job.saves && !status.has_step()) continue;
    status.set_unsaved_seconds(
        since(status.has_last_commit() ? EndOf(status.last_commit()) : job.first_seen_at));
  }
  const auto order = [](const v1::JobStatus& job) {
    // All jobs that were heard in the last 10 seconds tie, so that running jobs keep their places
    // from one refresh to the next.
    return job.in_flight().empty() ? std::max(job.idle_seconds(), 10.0) : 0.0;
  };
  std::stable_sort(overview.begin(), overview.end(),
                   [&](const auto& a, const auto& b) { return order(a) < order(b); });
  return overview;
}

}  // namespace shardkeep
