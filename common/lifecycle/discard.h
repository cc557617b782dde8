// Decides whether a checkpoint may go when a framework's own clean-up asks for that. Nothing here
// reads or changes the store.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_DISCARD_H_
#define SHARDKEEP_COMMON_LIFECYCLE_DISCARD_H_

#include <vector>

#include "common/lifecycle/retention.h"

namespace shardkeep {

// `listing` is a result of ListRun, and `unwanted` is one of its committed or damaged checkpoints.
// The first decision is about `unwanted`. If that may go, the others name the checkpoints that
// are relied on in its place.
std::vector<RetentionDecision> DecideDiscard(const std::vector<Listed>& listing,
                                             const Listed& unwanted,
                                             const std::vector<LeaseTerms>& followers);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_DISCARD_H_
