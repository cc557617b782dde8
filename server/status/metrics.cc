#include "server/status/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "common/protocol/operator_text.h"

namespace shardkeep {
namespace {

using prometheus::Labels;
using prometheus::Registry;

prometheus::Counter& CounterIn(Registry& registry, const std::string& name, const std::string& help,
                               const Labels& labels = {}) {
  return prometheus::BuildCounter()
      .Name("shardkeep_" + name)
      .Help(help)
      .Register(registry)
      .Add(labels);
}

void SetGauge(Registry& registry, const std::string& name, const std::string& help,
              const Labels& labels, double value) {
  prometheus::BuildGauge()
      .Name("shardkeep_" + name)
      .Help(help)
      .Register(registry)
      .Add(labels)
      .Set(value);
}

prometheus::Counter& Attempts(Registry& registry, const std::string& kind,
                              const std::string& outcome) {
  return CounterIn(registry, "attempts_total", "Attempts that have ended.",
                   {{"kind", kind}, {"outcome", outcome}});
}

prometheus::Counter& Failures(Registry& registry, const std::string& kind,
                              const std::string& code) {
  return CounterIn(registry, "failures_total", "Attempts that failed, by status code.",
                   {{"kind", kind}, {"code", code}});
}

prometheus::Counter& BytesMoved(Registry& registry, const std::string& kind) {
  return CounterIn(registry, "bytes_total", "Bytes moved by attempts that succeeded.",
                   {{"kind", kind}});
}

prometheus::Counter& BytesSaved(Registry& registry, const std::string& how) {
  return CounterIn(registry, "saved_bytes_total", "Bytes of committed saves, written or reused.",
                   {{"how", how}});
}

prometheus::Histogram& PhaseTime(Registry& registry, const std::string& kind,
                                 const std::string& phase) {
  return prometheus::BuildHistogram()
      .Name("shardkeep_phase_seconds")
      .Help("Time by phase of the saves and loads that succeeded.")
      .Register(registry)
      .Add({{"kind", kind}, {"phase", phase}},
           prometheus::Histogram::BucketBoundaries{.01, .03, .1, .3, 1, 3, 10, 30, 100, 300, 1000});
}

std::map<std::string, double> ByPhase(const v1::PhaseTimes& times) {
  return {{"gathering", times.gathering()},
          {"planning", times.planning()},
          {"moving", times.moving()},
          {"committing", times.committing()}};
}

void AddAttemptGauges(Registry& registry, const Labels& job, const v1::AttemptStatus& status) {
  const v1::AttemptSummary& attempt = status.attempt();
  SetGauge(registry, "attempt_seconds", "The age of the job's oldest attempt in flight.", job,
           attempt.seconds());
  SetGauge(registry, "attempt_stalled_seconds", "Since any rank made progress in it.", job,
           status.stalled_seconds());
  SetGauge(registry, "attempt_done_bytes", "Bytes that it has moved.", job,
           static_cast<double>(attempt.done_bytes()));
  SetGauge(registry, "attempt_total_bytes", "Bytes that it has to move.", job,
           static_cast<double>(attempt.total_bytes()));
  std::map<int, uint32_t> counts;
  for (const v1::AttemptStatus::Tally& tally : status.tallies())
    counts[tally.state()] = tally.count();
  for (int state = 1; state <= v1::RankReport::State_MAX; ++state) {
    Labels labels = job;
    labels["state"] = EnumWord(static_cast<v1::RankReport::State>(state));
    SetGauge(registry, "ranks", "Its ranks by state.", labels, counts[state]);
  }
}

void AddTierGauges(Registry& registry, const Labels& job, const v1::TierStatus& tier) {
  const auto& checkpoints = tier.checkpoints();
  for (const v1::Level level : {v1::LEVEL_LOCAL, v1::LEVEL_REPLICATED, v1::LEVEL_DURABLE}) {
    const auto newest =
        absl::c_find_if(checkpoints, [&](const auto& one) { return one.level() >= level; });
    if (newest == checkpoints.end()) continue;
    Labels labels = job;
    labels["level"] = EnumWord(level);
    SetGauge(registry, "tier_newest_step",
             "The step of the newest checkpoint that has reached the level.", labels,
             static_cast<double>(newest->step()));
  }
  SetGauge(registry, "tier_durable_age_seconds",
           "Since the state of the newest durable checkpoint was saved.", job,
           tier.durable_age_seconds());
  SetGauge(registry, "tier_open_flushes", "Flushes that are under way or waiting.", job,
           static_cast<double>(
               absl::c_count_if(checkpoints, std::mem_fn(&v1::TierStatus::Checkpoint::flushing))));
  SetGauge(registry, "tier_generation_bytes", "What the fullest node holds of one checkpoint.", job,
           static_cast<double>(tier.generation_bytes()));
  SetGauge(registry, "tier_budget_bytes", "That node's budget.", job,
           static_cast<double>(tier.budget_bytes()));
}

void AddJobGauges(Registry& registry, const v1::JobStatus& status) {
  const Labels job = {{"training_job", status.name()}};
  SetGauge(registry, "job_idle_seconds", "Since any rank of the job was heard.", job,
           status.idle_seconds());
  SetGauge(registry, "failed_saves", "Saves that failed since the job's last commit.", job,
           status.failed_saves());
  if (status.has_unsaved_seconds()) {
    SetGauge(registry, "last_commit_age_seconds",
             "Since the job's last commit, or since it was first seen if it has none.", job,
             status.unsaved_seconds());
  }
  if (status.last_commit().has_step()) {
    SetGauge(registry, "last_commit_step", "The step of the job's last commit.", job,
             static_cast<double>(status.last_commit().step()));
  }
  const v1::Divergence& divergence = status.last_commit().divergence();
  if (status.has_last_commit()) {
    SetGauge(registry, "diverged_tensors",
             "Tensors of the job's last commit that were finite, and now hold NaNs or infinities.",
             job, divergence.tensor_count());
  }
  if (divergence.has_first_step()) {
    SetGauge(registry, "diverged_since_step", "The step of the first commit that was not clean.",
             job, static_cast<double>(divergence.first_step()));
  }
  if (status.has_tier()) AddTierGauges(registry, job, status.tier());
  if (!status.in_flight().empty()) AddAttemptGauges(registry, job, status.in_flight(0));
  const auto& lagging =
      status.in_flight().empty() ? status.absent() : status.in_flight(0).laggards();
  if (lagging.empty()) return;
  SetGauge(registry, "lagging_rank", "The number of the job's worst silent, missing or slow rank.",
           job, lagging[0].rank());
}

}  // namespace

// Creates every series with the value 0, because rate() would otherwise miss a series' first event.
Metrics::Metrics() : counted_(std::make_unique<Registry>()) {
  for (const std::string kind : {"save", "load", "collective", "fast_save", "replication"}) {
    for (const char* outcome : {"succeeded", "failed", "unknown"})
      Attempts(*counted_, kind, outcome);
    for (int code = 1; code <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++code) {
      Failures(*counted_, kind, absl::StatusCodeToString(static_cast<absl::StatusCode>(code)));
    }
    if (kind == "collective") continue;
    for (const char* how : {"written", "reused"}) BytesSaved(*counted_, how);
    BytesMoved(*counted_, kind);
    for (const auto& [phase, seconds] : ByPhase({})) PhaseTime(*counted_, kind, phase);
  }
}

Metrics::~Metrics() = default;

void Metrics::Count(const v1::AttemptSummary& attempt) {
  const std::string kind = EnumWord(attempt.kind());
  Attempts(*counted_, kind, EnumWord(attempt.state())).Increment();
  if (attempt.state() != v1::AttemptSummary::STATE_SUCCEEDED) {
    Failures(*counted_, kind, attempt.code()).Increment();
  } else if (attempt.kind() != v1::AttemptSummary::KIND_COLLECTIVE) {
    BytesMoved(*counted_, kind).Increment(static_cast<double>(attempt.total_bytes()));
    if (attempt.kind() == v1::AttemptSummary::KIND_SAVE) {
      BytesSaved(*counted_, "reused").Increment(static_cast<double>(attempt.reused_bytes()));
      BytesSaved(*counted_, "written")
          .Increment(static_cast<double>(attempt.total_bytes() - attempt.reused_bytes()));
    }
    for (const auto& [phase, seconds] : ByPhase(attempt.phase_seconds())) {
      PhaseTime(*counted_, kind, phase).Observe(seconds);
    }
  }
}

std::string Metrics::Render(const v1::StatusReply& status, const Totals& totals) const {
  Registry now;
  SetGauge(now, "build_info", "Always 1.", {{"version", status.version()}}, 1);
  SetGauge(now, "draining", "1 once the coordinator has been told to stop.", {},
           status.draining() ? 1 : 0);
  CounterIn(now, "pruned_checkpoints_total",
            "Checkpoints that the retention removed after commits.")
      .Increment(static_cast<double>(totals.pruned));
  CounterIn(now, "prune_failures_total", "Times that the retention could not be applied.")
      .Increment(static_cast<double>(totals.prune_failures));
  CounterIn(now, "refused_requests_total", "Requests refused for their token.")
      .Increment(static_cast<double>(totals.refusals));
  for (int i = 0; i < std::min(status.jobs_size(), kJobsLabelled); ++i) {
    AddJobGauges(now, status.jobs(i));
  }
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(counted_->Collect()) + serializer.Serialize(now.Collect());
}

}  // namespace shardkeep
