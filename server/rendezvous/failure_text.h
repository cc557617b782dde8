// Words the outcome of an attempt that failed, for the person on call.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_FAILURE_TEXT_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_FAILURE_TEXT_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// The last that was heard of a rank.
struct RankStatus {
  std::string host;
  // Unspecified for a rank that has not joined.
  v1::Phase phase = v1::PHASE_UNSPECIFIED;
  uint64_t done_bytes = 0;
  uint64_t total_bytes = 0;
  absl::Time heard_at;
};

// Ranks `first` to `last`, which the attempt is waiting for.
struct Laggards {
  uint32_t first;
  uint32_t last;
  // Null if they have not joined.
  const RankStatus* status;
};

// A fault that the coordinator found itself. Unknown stays Unknown.
v1::Outcome CoordinatorFailed(const v1::Task& task, v1::Phase phase, const absl::Status& cause);

// `failure` comes from the rank, and is not trusted.
v1::Outcome RankFailed(const v1::Task& task, uint32_t rank, absl::string_view host,
                       v1::Failure failure);

// The same for several, by ascending rank.
v1::Outcome RanksFailed(const v1::Task& task,
                        const std::vector<std::pair<uint32_t, absl::Status>>& causes);

// `headline` follows the subject: "timed out after ...". `laggards` ascend.
v1::Outcome RanksMissing(const v1::Task& task, absl::string_view headline,
                         const std::vector<Laggards>& laggards, absl::Time now);

// For one request that is not let into an attempt.
v1::Outcome Refusal(const absl::Status& cause);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_FAILURE_TEXT_H_
