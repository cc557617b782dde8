// Decides which checkpoints a run's retention rules keep. Nothing here reads or changes the store.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_RETENTION_H_
#define SHARDKEEP_COMMON_LIFECYCLE_RETENTION_H_

#include <string>
#include <vector>

#include "common/lifecycle/listing.h"
#include "common/store/leases.h"

namespace shardkeep {

struct RetentionDecision {
  const Listed* checkpoint;
  bool keep;
  // The reason for the decision, written for a person.
  std::string reason;
  // True if the checkpoint is kept in place of others, so it should be checked for damage before
  // they are removed.
  bool relied_on = false;
};

// Keeps those of `counted` that stay whatever any rule says: the latest, the newest clean one, and
// those that are pinned, leased, linked to or waiting for a follower. `counted` has the committed
// checkpoints of one series of `listing`, the latest first.
void KeepProtected(const std::vector<Listed>& listing, const std::vector<LeaseTerms>& followers,
                   const std::vector<RetentionDecision*>& counted);

// Returns one decision for each element of `listing`, a result of ListRun, as of the commit of
// `anchor`, which must be one of its elements. The rules count only the anchor and the checkpoints
// of its series (see SeriesOf) that have a lower step, and only those can be removed.
// Returns FailedPrecondition if the rules cannot be applied, in which case nothing may be removed.
absl::StatusOr<std::vector<RetentionDecision>> ApplyRetention(
    const v1::Retention& retention, const std::vector<Listed>& listing, const Listed& anchor,
    const std::vector<LeaseTerms>& followers = {});

// Returns the run's most recent commit, or null if it has none. A copy of a checkpoint does not
// displace the original.
const Listed* NewestCommit(const std::vector<Listed>& listing);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_RETENTION_H_
