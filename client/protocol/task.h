// The public options as the protocol's messages.
#ifndef SHARDKEEP_CLIENT_PROTOCOL_TASK_H_
#define SHARDKEEP_CLIENT_PROTOCOL_TASK_H_

#include "shardkeep/client.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// Checks the options, and fills in the launch and the job where they may be left out.
absl::Status CompleteOptions(ClientOptions& options);
absl::Status CheckOptions(const SaveOptions& options);

// The following take options that have passed those checks.

absl::Duration HeartbeatInterval(const ClientOptions& options);

// How long a rank waits before it connects: a random time, so that a large job's connections do not
// overflow the coordinator's backlog.
absl::Duration ConnectDelay(int world_size);

// Half of `duration` to all of it, so that the ranks do not call in step.
absl::Duration Jittered(absl::Duration duration);

v1::Caller MakeCaller(const ClientOptions& options, uint64_t attempt, uint64_t process);

// The collective that follows a load, in which each rank accepts what it has loaded.
v1::CollectiveTask AcceptanceTask();

// The path is left unset.
v1::Task MakeTask(const ClientOptions& client, const SaveOptions& options);
v1::Task MakeTask(const ClientOptions& client, const LoadOptions& options);
v1::Task MakeTask(const ClientOptions& client, const v1::CollectiveTask& collective);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PROTOCOL_TASK_H_
