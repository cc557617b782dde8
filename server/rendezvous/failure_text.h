// Builds the outcome of a failed attempt, with a message for the person on call.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_FAILURE_TEXT_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_FAILURE_TEXT_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// The most recent status that a rank has sent.
struct RankStatus {
  std::string host;
  // PHASE_UNSPECIFIED if the rank has not joined.
  v1::Phase phase = v1::PHASE_UNSPECIFIED;
  uint64_t done_bytes = 0;
  uint64_t total_bytes = 0;
  absl::Time heard_at;
};

// The ranks from `first` to `last` inclusive, for which the attempt is waiting.
struct Laggards {
  uint32_t first;
  uint32_t last;
  // Null if these ranks have not joined.
  const RankStatus* status;
};

// Returns the outcome for a fault that the coordinator found itself. Unlike ToFailure, it keeps the
// code Unknown.
v1::Outcome CoordinatorFailed(const v1::Task& task, v1::Phase phase, const absl::Status& cause);

// Returns the outcome for a failure that `rank` reported. `failure` is untrusted input, so its code
// and text are sanitised.
v1::Outcome RankFailed(const v1::Task& task, uint32_t rank, absl::string_view host,
                       v1::Failure failure);

// Returns the outcome for the failures of several ranks. `causes` must not be empty, and must be
// sorted by rank.
v1::Outcome RanksFailed(const v1::Task& task,
                        const std::vector<std::pair<uint32_t, absl::Status>>& causes);

// Returns a DeadlineExceeded outcome that lists `laggards`, which must be sorted by rank.
// `headline` is the text that follows the task's name in the message, such as "timed out after
// 300s".
v1::Outcome RanksMissing(const v1::Task& task, absl::string_view headline,
                         const std::vector<Laggards>& laggards, absl::Time now);

// Returns the outcome for a single request that is refused without joining an attempt.
v1::Outcome Refusal(const absl::Status& cause);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_FAILURE_TEXT_H_
