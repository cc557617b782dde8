// Tells the ranks that hold an attempt up from those that do not.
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
  // It has reported, so its lease no longer runs.
  bool reported = false;
  // Set once it has done its part of the current stage.
  std::optional<absl::Time> ready_at;
  // Set by Judge.
  v1::RankReport::State state = v1::RankReport::STATE_UNSPECIFIED;
  // How long the stage takes it, in all, at its pace.
  absl::Duration needs;
};

// A copy of what is known of an attempt in flight. Its times are the deadlines' clock's.
struct AttemptProgress {
  v1::AttemptSummary summary;
  absl::Duration heartbeat_interval;
  absl::Time now;
  absl::Time stage_began_at;
  absl::Time progress_at;
  // By rank.
  std::vector<RankProgress> ranks;
};

// Sets each rank's state.
void Judge(AttemptProgress& progress);

// These take a progress that has been judged.
v1::RankReport ReportOn(const AttemptProgress& progress, uint32_t rank);
v1::AttemptStatus StatusOf(const AttemptProgress& progress, bool with_rank_map);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_ATTEMPT_PROGRESS_H_
