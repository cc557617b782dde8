#include "common/protocol/messages.h"

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {

absl::Status CheckName(absl::string_view name, absl::string_view what) {
  if (name.empty()) return Invalid("the ", what, " is empty");
  if (name.size() > kMaxNameBytes) {
    return CheckLimit(name.size(), kMaxNameBytes, absl::StrCat("bytes of ", what));
  }
  if (Printable(name) != name) {
    return Invalid("the ", what, " ", Quoted(name), " is not printable UTF-8");
  }
  return absl::OkStatus();
}

absl::Status CheckIdentity(absl::string_view job, absl::string_view launch, int64_t rank,
                           int64_t world_size) {
  if (rank < 0 || rank >= world_size) {
    return Invalid("the rank ", rank, " is outside the world size ", world_size);
  }
  SK_RETURN_IF_ERROR(CheckLimit(world_size, kMaxWorldSize, "ranks"));
  SK_RETURN_IF_ERROR(CheckName(launch, "launch id"));
  return CheckName(job, "job name");
}

absl::Status CheckMetrics(const google::protobuf::RepeatedPtrField<v1::Metric>& metrics) {
  SK_RETURN_IF_ERROR(CheckLimit(metrics.size(), kMaxMetrics, "metrics"));
  for (const v1::Metric& metric : metrics)
    SK_RETURN_IF_ERROR(CheckName(metric.name(), "metric name"));
  return absl::OkStatus();
}

absl::Duration HeartbeatInterval(absl::Duration shortest_limit, uint32_t world_size) {
  return std::max(std::min(absl::Seconds(1), shortest_limit / kHeartbeatsPerLimit),
                  absl::Seconds(world_size) / 2048);
}

absl::Duration PaceInterval(uint32_t world_size) {
  return std::max(absl::Milliseconds(250), absl::Seconds(world_size) / 8192);
}

v1::Failure ToFailure(const absl::Status& status, v1::Phase phase) {
  v1::Failure failure;
  failure.set_phase(phase);
  failure.set_code(
      static_cast<uint32_t>(absl::IsUnknown(status) ? absl::StatusCode::kInternal : status.code()));
  failure.set_cause(std::string(status.message()));
  return failure;
}

bool ContinuesCall(const v1::Task& task) {
  return task.collective().continues_call() || IsReplication(task) || IsFlush(task);
}

bool UsesStore(const v1::Task& task) {
  if (IsFastSave(task)) return task.save().begins_start();
  return !task.path().empty() && !task.has_tier() && task.load().copy_id().empty();
}

std::string Subject(const v1::Task& task) {
  if (task.has_collective()) return Printable(task.collective().name().substr(0, kMaxNameBytes));
  const char* action = task.has_save() ? "save" : "load";
  if (IsFastSave(task)) action = "fast save";
  if (IsFlush(task)) action = "flush";
  if (task.has_tier()) action = IsReplication(task) ? "replication" : "search for copies";
  return absl::StrCat(action, task.path().empty() ? "" : " of ", Printable(task.path()));
}

absl::string_view PhaseName(v1::Phase phase) {
  switch (phase) {
    case v1::PHASE_PREPARING:
      return "preparing";
    case v1::PHASE_STAGING:
      return "staging";
    case v1::PHASE_PLANNING:
      return "planning";
    case v1::PHASE_WRITING:
      return "writing";
    case v1::PHASE_READING:
      return "reading";
    case v1::PHASE_COMMITTING:
      return "committing";
    default:
      return "absent";
  }
}

}  // namespace shardkeep
