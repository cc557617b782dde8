// Validates the public options, and converts them to the protocol's messages.
#ifndef SHARDKEEP_CLIENT_PROTOCOL_TASK_H_
#define SHARDKEEP_CLIENT_PROTOCOL_TASK_H_

#include "shardkeep/client.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// Validates `options`, and fills in the launch id and the job name where they may be left out.
// Returns InvalidArgument or ResourceExhausted for an option that is not valid.
absl::Status CompleteOptions(ClientOptions& options);
absl::Status CheckOptions(const SaveOptions& options);

// The functions below require options that have passed the checks above.

absl::Duration HeartbeatInterval(const ClientOptions& options);

// Returns a random time for a rank to wait before it connects, so that a large job's connections do
// not overflow the coordinator's listen backlog.
absl::Duration ConnectDelay(int world_size);

// Returns a random time between half of `duration` and all of it, so that the ranks do not all call
// at the same moment.
absl::Duration Jittered(absl::Duration duration);

v1::Caller MakeCaller(const ClientOptions& options, uint64_t attempt, uint64_t process);

// Returns the collective that follows a load, in which each rank accepts what it has loaded.
v1::CollectiveTask AcceptanceTask();

// These functions build the Task for a save, a load or a collective. They leave its path unset.
v1::Task MakeTask(const ClientOptions& client, const SaveOptions& options);
v1::Task MakeTask(const ClientOptions& client, const LoadOptions& options);
v1::Task MakeTask(const ClientOptions& client, const v1::CollectiveTask& collective);
v1::Task MakeTask(const ClientOptions& client, v1::TierTask::Step step, const std::string& path);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PROTOCOL_TASK_H_
