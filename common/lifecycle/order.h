// Decides which of a run's checkpoints counts as the later one.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_ORDER_H_
#define SHARDKEEP_COMMON_LIFECYCLE_ORDER_H_

#include <vector>

#include "common/lifecycle/listing.h"

namespace shardkeep {

// Sorts `listing` so that the latest checkpoint is last. Checkpoints that have a step are ordered
// by step and then by commit time, and the others are placed among them by commit time. A name with
// no number at all, such as "best", comes before every checkpoint that has a step.
void SortRun(std::vector<Listed>& listing);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_ORDER_H_
