// Validates and formats the parts of protocol messages that both the ranks and the coordinator
// handle.
#ifndef SHARDKEEP_COMMON_PROTOCOL_MESSAGES_H_
#define SHARDKEEP_COMMON_PROTOCOL_MESSAGES_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// An attempt's number is that of its call, plus this much for each earlier attempt of the call.
inline constexpr uint64_t kAttemptPartStride = 1'000'000'000;

// Orders attempt numbers in the order in which the ranks make the attempts: by call, and then
// within the call.
struct ByCall {
  bool operator()(uint64_t a, uint64_t b) const {
    return std::pair(a % kAttemptPartStride, a) < std::pair(b % kAttemptPartStride, b);
  }
};

// Returns InvalidArgument if `name` is empty or is not printable UTF-8, and ResourceExhausted if it
// is too long. `what` describes the name in the message, such as "job name".
absl::Status CheckName(absl::string_view name, absl::string_view what);

// Checks `job` and `launch` with CheckName, that `rank` is in [0, world_size), and that
// `world_size` is within its limit.
absl::Status CheckIdentity(absl::string_view job, absl::string_view launch, int64_t rank,
                           int64_t world_size);

absl::Status CheckMetrics(const google::protobuf::RepeatedPtrField<v1::Metric>& metrics);

// A rank sends at least this many heartbeats within the lease, and within the timeout.
inline constexpr int kHeartbeatsPerLimit = 4;

// These functions return the time between a rank's heartbeats and between its Pace calls. Both
// intervals grow with the world size, so that a job sends the coordinator at most a few thousand
// calls a second.
absl::Duration HeartbeatInterval(absl::Duration shortest_limit, uint32_t world_size);
absl::Duration PaceInterval(uint32_t world_size);

// Converts `status` to a Failure that names no ranks. Unknown becomes Internal, because Unknown is
// reserved for an outcome that is in doubt.
v1::Failure ToFailure(const absl::Status& status, v1::Phase phase);

inline bool IsFastSave(const v1::Task& task) {
  return task.save().route() == v1::SaveTask::ROUTE_FAST;
}
inline bool IsFlush(const v1::Task& task) {
  return task.save().route() == v1::SaveTask::ROUTE_FLUSH;
}
inline bool IsReplication(const v1::Task& task) {
  return task.tier().step() == v1::TierTask::STEP_REPLICATION;
}

// Returns true if all ranks are known to be on their way to this task, so that the lease of a rank
// runs even before it has joined.
bool ContinuesCall(const v1::Task& task);
// Returns false for a task that must go on while the store is away.
bool UsesStore(const v1::Task& task);

// Names `task` for a message, such as "save of /ckpt/step-100" or "all_gather".
std::string Subject(const v1::Task& task);

// Names `phase` for a message, such as "writing".
absl::string_view PhaseName(v1::Phase phase);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PROTOCOL_MESSAGES_H_
