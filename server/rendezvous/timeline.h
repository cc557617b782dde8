// Tracks an attempt for operators: what the attempt does, and how long it has spent in each state.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_TIMELINE_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_TIMELINE_H_

#include <string>

#include "absl/time/time.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep {

struct MovedBytes {
  uint64_t done = 0;
  uint64_t total = 0;
};

// All the times that a Timeline takes are wall-clock times.
class Timeline {
 public:
  Timeline(const v1::AttemptId& id, const v1::Task& task, absl::Time now);

  v1::AttemptSummary::State state() const { return summary_.state(); }
  void Enter(v1::AttemptSummary::State state, absl::Time now);
  // Sets the attempt's run from `resolved`, the task's path with its symbolic links resolved.
  void SetFolder(const std::string& resolved);

  // Returns the attempt's summary as of `now`. `outcome` is null while the attempt is in flight.
  v1::AttemptSummary Summarize(MovedBytes moved, const v1::Outcome* outcome, absl::Time now) const;

 private:
  v1::AttemptSummary summary_;
  absl::Time entered_at_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_TIMELINE_H_
