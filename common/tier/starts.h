// Keeps the histories of a run apart. A step does not identify a state, because a job that rolls
// back to step 100 makes a second step 110. So each *start* of a job records itself in the store
// before its first save, and from then on no earlier start's copies or flushes count.
#ifndef SHARDKEEP_COMMON_TIER_STARTS_H_
#define SHARDKEEP_COMMON_TIER_STARTS_H_

#include <string>
#include <vector>

#include "common/lifecycle/listing.h"
#include "shardkeep/v1/tier.pb.h"

namespace shardkeep {

struct RunView {
  v1::RunFacts facts;
  // The run's checkpoints, without those that were rolled back.
  std::vector<Listed> listing;
};

// Only reads. The run need not exist.
absl::StatusOr<RunView> LookAtRun(CheckpointStore& store, const std::string& run);

// A folder such as "best" is no part of the run's sequence of steps.
bool IsNumberedName(absl::string_view path);
bool IsRolledBack(const v1::StartRecord& record, const Listed& listed);

struct NewStart {
  // The checkpoint that the start saves first.
  std::string first_path;
  // The durable checkpoints from this step on count as rolled back.
  int64_t first_new_step = 0;
  // True if the job has seen the record of an earlier start.
  bool follows_another = false;
  // The copies from which the start continues.
  std::vector<std::string> inherited = {};
};

// Records a new start, and fences the flushes of all earlier starts.
absl::StatusOr<RunView> RecordStart(CheckpointStore& store, const std::string& run,
                                    const NewStart& start);

// Records that `start` has ended, unless it is no longer the latest.
absl::Status RecordEnd(BlobStore& blobs, const std::string& run, const std::string& start);

// A flush must begin its save under an id from NewFlushId, and then call CheckLatestStart, which
// returns Aborted for an earlier start. Either that call sees a new start's record, or the new
// start sees the save and fences it.
std::string NewFlushId();
absl::Status CheckLatestStart(BlobStore& blobs, const std::string& run, const std::string& start);
// Returns true if a flush has failed because the run has a later start, and not because the run is
// gone.
bool IsTakenOver(const absl::Status& failure);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_TIER_STARTS_H_
