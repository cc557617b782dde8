#include "server/rendezvous/timeline.h"

#include "absl/status/status.h"
#include "common/format/names.h"
#include "common/protocol/messages.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

using AttemptSummary = v1::AttemptSummary;

// Adds `time` to the summary's total, and to the time of the state that the summary is in.
void AddTime(absl::Duration time, AttemptSummary& summary) {
  const double seconds = std::max(absl::ToDoubleSeconds(time), 0.0);
  summary.set_seconds(summary.seconds() + seconds);
  v1::PhaseTimes& times = *summary.mutable_phase_seconds();
  switch (summary.state()) {
    case AttemptSummary::STATE_GATHERING:
      return times.set_gathering(times.gathering() + seconds);
    case AttemptSummary::STATE_PLANNING:
      return times.set_planning(times.planning() + seconds);
    case AttemptSummary::STATE_MOVING:
      return times.set_moving(times.moving() + seconds);
    default:
      return times.set_committing(times.committing() + seconds);
  }
}

AttemptSummary::Kind KindOfTask(const v1::Task& task) {
  if (IsFastSave(task)) return AttemptSummary::KIND_FAST_SAVE;
  if (IsReplication(task)) return AttemptSummary::KIND_REPLICATION;
  if (task.has_save()) return AttemptSummary::KIND_SAVE;
  return task.has_load() ? AttemptSummary::KIND_LOAD : AttemptSummary::KIND_COLLECTIVE;
}

void AddOutcome(const v1::Outcome& outcome, AttemptSummary& summary) {
  const auto code = static_cast<absl::StatusCode>(outcome.code());
  if (code != absl::StatusCode::kOk) {
    summary.set_state(code == absl::StatusCode::kUnknown ? AttemptSummary::STATE_UNKNOWN
                                                         : AttemptSummary::STATE_FAILED);
    summary.set_code(absl::StatusCodeToString(code));
    summary.set_error(MessageText(outcome.message()));
    return;
  }
  summary.set_state(AttemptSummary::STATE_SUCCEEDED);
  if (outcome.has_commit()) summary.set_done_bytes(outcome.total_bytes());
  summary.set_reused_bytes(outcome.commit().reused_bytes());
  if (outcome.commit().has_divergence()) {
    *summary.mutable_divergence() = outcome.commit().divergence();
  }
  if (outcome.has_tier()) *summary.mutable_tier() = outcome.tier();
  if (outcome.commit().has_fast()) {
    *summary.mutable_saved_at() =
        ToTimestamp(absl::FromUnixMicros(outcome.commit().fast().saved_at_us()));
  }
  summary.set_total_bytes(summary.done_bytes());
  for (const std::string& warning : outcome.warnings()) summary.add_warnings(MessageText(warning));
}

}  // namespace

Timeline::Timeline(const v1::AttemptId& id, const v1::Task& task, absl::Time now)
    : entered_at_(now) {
  summary_.set_job(id.job());
  summary_.set_launch(id.launch());
  summary_.set_number(id.number());
  summary_.set_state(AttemptSummary::STATE_GATHERING);
  summary_.set_world_size(task.world_size());
  *summary_.mutable_started_at() = ToTimestamp(now);
  summary_.set_kind(KindOfTask(task));
  if (summary_.kind() == AttemptSummary::KIND_COLLECTIVE) {
    summary_.set_name(Subject(task));
    return;
  }
  summary_.set_path(PathToText(task.path()));
  // The path of any other task is never resolved, and would hide the job from a filter by run.
  if (UsesStore(task)) SetFolder(task.path());
  const auto step = task.save().has_step() ? task.save().step() : StepInName(task.path());
  if (!task.has_load() && step) summary_.set_step(*step);
}

void Timeline::Enter(v1::AttemptSummary::State state, absl::Time now) {
  AddTime(now - std::exchange(entered_at_, now), summary_);
  summary_.set_state(state);
}

void Timeline::SetFolder(const std::string& resolved) {
  summary_.set_run(PathToText(ParentPath(resolved)));
}

v1::AttemptSummary Timeline::Summarize(MovedBytes moved, const v1::Outcome* outcome,
                                       absl::Time now) const {
  AttemptSummary summary = summary_;
  AddTime(now - entered_at_, summary);
  summary.set_done_bytes(moved.done);
  summary.set_total_bytes(moved.total);
  if (outcome != nullptr) AddOutcome(*outcome, summary);
  if (const double moving = summary.phase_seconds().moving(); moving > 0) {
    summary.set_bytes_per_second(static_cast<double>(summary.done_bytes()) / moving);
  }
  return summary;
}

}  // namespace shardkeep
