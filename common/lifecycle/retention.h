// Which checkpoints a run's rules keep, as a pure function.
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
  // For a person.
  std::string reason;
  // It is kept in place of others, so it had better be sound.
  bool relied_on = false;
};

// A name without the number that ends it. Empty if no number does.
std::optional<std::string> NamePrefix(absl::string_view path);

// One decision for each of `listing`, which is ListRun's, after the commit of `anchor`, which is
// one of them. Only checkpoints with the anchor's name prefix and a lower step count beside it, and
// only they can go. FailedPrecondition if the rules cannot be applied, so that nothing may go.
absl::StatusOr<std::vector<RetentionDecision>> ApplyRetention(
    const v1::Retention& retention, const std::vector<Listed>& listing, const Listed& anchor,
    const std::vector<LeaseTerms>& followers = {});

// The run's most recent commit, or null. A copy does not displace its original.
const Listed* NewestCommit(const std::vector<Listed>& listing);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_RETENTION_H_
