#include "client/protocol/task.h"

#include <algorithm>

#include "client/schedule/preemption.h"
#include "common/base/limits.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "common/format/side_file_list.h"
#include "common/protocol/messages.h"

namespace shardkeep {
namespace {

// The ranks' connections are spread over this much time for each rank of the job.
constexpr absl::Duration kConnectSpread = absl::Microseconds(50);

v1::Task MakeCommonTask(const ClientOptions& options) {
  const absl::Duration least = kHeartbeatsPerLimit * HeartbeatInterval(options);
  v1::Task task;
  task.set_world_size(options.world_size);
  task.set_timeout_ms(absl::ToInt64Milliseconds(std::max(options.timeout, least)));
  task.set_lease_ms(absl::ToInt64Milliseconds(std::max(options.lease, least)));
  return task;
}

}  // namespace

absl::Status CompleteOptions(ClientOptions& options) {
  if (options.launch.empty() && options.world_size > 1) {
    return Invalid("a job of several ranks needs a launch id (SHARDKEEP_LAUNCH): any text that ",
                   "its ranks share and that no other start of it has");
  }
  if (options.launch.empty()) options.launch = RandomId();
  if (options.job.empty()) options.job = options.launch;
  if (std::min({options.timeout, options.lease, options.connect_timeout,
                options.coordinator_timeout}) < absl::Milliseconds(100)) {
    return Invalid("each time limit must be at least 100ms");
  }
  if (!options.token.empty()) SK_RETURN_IF_ERROR(CheckToken(options.token));
  SK_RETURN_IF_ERROR(CheckSignals(options.preemption_signals));
  return CheckIdentity(options.job, options.launch, options.rank, options.world_size);
}

absl::Status CheckOptions(const SaveOptions& options) {
  const v1::Task task = MakeTask(ClientOptions(), options);
  SK_RETURN_IF_ERROR(CheckSideFileList(task.save().side_files()));
  return CheckMetrics(task.save().metrics());
}

absl::Duration HeartbeatInterval(const ClientOptions& options) {
  const absl::Duration shortest =
      std::min({options.lease, options.timeout, options.coordinator_timeout});
  return HeartbeatInterval(shortest, options.world_size);
}

absl::Duration ConnectDelay(int world_size) {
  return kConnectSpread * static_cast<int64_t>(RandomNumber() % world_size);
}

absl::Duration Jittered(absl::Duration duration) {
  return duration * (500 + static_cast<int64_t>(RandomNumber() % 500)) / 1000;
}

v1::Caller MakeCaller(const ClientOptions& options, uint64_t attempt, uint64_t process) {
  v1::Caller caller;
  caller.mutable_attempt()->set_job(options.job);
  caller.mutable_attempt()->set_launch(options.launch);
  caller.mutable_attempt()->set_number(attempt);
  caller.set_rank(options.rank);
  caller.set_process(process);
  return caller;
}

v1::CollectiveTask AcceptanceTask() {
  v1::CollectiveTask acceptance;
  acceptance.set_name("the acceptance of the loaded state");
  acceptance.set_continues_call(true);
  return acceptance;
}

v1::Task MakeTask(const ClientOptions& client, const SaveOptions& options) {
  v1::Task task = MakeCommonTask(client);
  v1::SaveTask& save = *task.mutable_save();
  save.set_dedup_to_lowest_rank(options.dedup_to_lowest_rank);
  save.set_strict_replicas(options.strict_replicas);
  save.set_accept_non_finite(options.accept_non_finite);
  save.set_min_reused_bytes(client.min_reused_bytes);
  save.set_keep_existing(!options.overwrite);
  if (options.step) save.set_step(*options.step);
  if (client.rank == 0) *save.mutable_side_files() = ListSideFiles(options.side_files);
  for (const auto& [name, value] : options.metrics) {
    v1::Metric& metric = *save.add_metrics();
    metric.set_name(name);
    metric.set_value(value);
  }
  return task;
}

v1::Task MakeTask(const ClientOptions& client, const LoadOptions& options) {
  v1::Task task = MakeCommonTask(client);
  task.mutable_load()->set_allow_partial(options.allow_partial);
  task.mutable_load()->set_strict_dtypes(options.strict_dtypes);
  task.mutable_load()->set_then_accept(options.accept != nullptr);
  return task;
}

v1::Task MakeTask(const ClientOptions& client, const v1::CollectiveTask& collective) {
  v1::Task task = MakeCommonTask(client);
  *task.mutable_collective() = collective;
  return task;
}

v1::Task MakeTask(const ClientOptions& client, v1::TierTask::Step step, const std::string& path) {
  v1::Task task = MakeCommonTask(client);
  task.mutable_tier()->set_step(step);
  task.set_path(path);
  return task;
}

}  // namespace shardkeep
