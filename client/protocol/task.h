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

v1::Caller MakeCaller(const ClientOptions& options, uint64_t attempt, uint64_t process);

// The path is left unset.
v1::Task MakeTask(const ClientOptions& client, const SaveOptions& options);
v1::Task MakeTask(const ClientOptions& client, const LoadOptions& options);
v1::Task MakeTask(const ClientOptions& client, const v1::CollectiveTask& collective);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PROTOCOL_TASK_H_
