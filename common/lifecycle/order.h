// Which of a run's checkpoints counts as the later.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_ORDER_H_
#define SHARDKEEP_COMMON_LIFECYCLE_ORDER_H_

#include <vector>

#include "common/lifecycle/listing.h"

namespace shardkeep {

// Puts the latest last. Checkpoints that have a step go by step and then by time of commit, and the
// others fall in among them by time. A name with no number at all, such as "best", comes before
// every step.
void SortRun(std::vector<Listed>& listing);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_ORDER_H_
