// Checking and wording the parts of the protocol's messages that both ends handle.
#ifndef SHARDKEEP_COMMON_PROTOCOL_MESSAGES_H_
#define SHARDKEEP_COMMON_PROTOCOL_MESSAGES_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// An attempt's number is that of its call, plus this much for each earlier attempt of the call.
inline constexpr uint64_t kAttemptPartStride = 1'000'000'000;

// Orders attempts' numbers as the ranks make the attempts.
struct ByCall {
  bool operator()(uint64_t a, uint64_t b) const {
    return std::pair(a % kAttemptPartStride, a) < std::pair(b % kAttemptPartStride, b);
  }
};

// It must be printable UTF-8, and within the limit.
absl::Status CheckName(absl::string_view name, absl::string_view what);

// Checks the names, and that the rank is in the world.
absl::Status CheckIdentity(absl::string_view job, absl::string_view launch, int64_t rank,
                           int64_t world_size);

absl::Status CheckMetrics(const google::protobuf::RepeatedPtrField<v1::Metric>& metrics);

// So many heartbeats fit into the lease and into the timeout.
inline constexpr int kHeartbeatsPerLimit = 4;

// Between a rank's heartbeats, and between its Pace calls. Both grow with the job, so that the
// coordinator gets a few thousand a second at most.
absl::Duration HeartbeatInterval(absl::Duration shortest_limit, uint32_t world_size);
absl::Duration PaceInterval(uint32_t world_size);

// A failure with no ranks. Unknown becomes Internal: it is kept for an outcome that is in doubt.
v1::Failure ToFailure(const absl::Status& status, v1::Phase phase);

// "save of /ckpt/step-100", "all_gather"
std::string Subject(const v1::Task& task);

// "writing"
absl::string_view PhaseName(v1::Phase phase);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PROTOCOL_MESSAGES_H_
