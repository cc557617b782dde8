// Classifies the ranks of an attempt in flight, to show which of them are holding it up.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_ATTEMPT_PROGRESS_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_ATTEMPT_PROGRESS_H_

#include <string>
#include <vector>

#include "server/rendezvous/failure_text.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep {

struct RankProgress {
  RankStatus status;
  bool joined = false;
  // True if the rank has sent its report, after which its lease no longer applies.
  bool reported = false;
  // When the rank finished its part of the current stage. Unset if it has not finished.
  std::optional<absl::Time> ready_at;
  // Set by Judge.
  v1::RankReport::State state = v1::RankReport::STATE_UNSPECIFIED;
  // The total time that the rank needs for the current stage, extrapolated from its pace so far.
  absl::Duration needs;
};

// A snapshot of an attempt in flight. Its times come from Clock::Now, not from the wall clock.
struct AttemptProgress {
  v1::AttemptSummary summary;
  absl::Duration heartbeat_interval;
  absl::Time now;
  absl::Time stage_began_at;
  absl::Time progress_at;
  // Indexed by rank.
  std::vector<RankProgress> ranks;
};

// Sets each rank's `state` to missing, silent, slow, working or done.
void Judge(AttemptProgress& progress);

// The functions below require that Judge has been called on `progress`.
v1::RankReport ReportOn(const AttemptProgress& progress, uint32_t rank);
v1::AttemptStatus StatusOf(const AttemptProgress& progress, bool with_rank_map);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_ATTEMPT_PROGRESS_H_
