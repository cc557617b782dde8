// The save planner: a pure function that computes the global metadata and each rank's finished plan
// from the ranks' local plans.
#ifndef SHARDKEEP_COMMON_PLAN_SAVE_PLANNER_H_
#define SHARDKEEP_COMMON_PLAN_SAVE_PLANNER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/inputs.h"
#include "common/plan/steadiness.h"

namespace shardkeep {

struct PlannedSave {
  v1::Structure structure;
  // An encoded SavePlan for each rank, indexed by rank.
  std::vector<std::string> finished_plans;
};

// Plans a save in which each distinct box is written by exactly one rank. If `steadiness` is given,
// steady tensors get files of their own and tied tensors are stored once.
//   InvalidArgument:   the ranks disagree, or their boxes do not tile a tensor.
//   ResourceExhausted: the plan exceeds a limit.
absl::StatusOr<PlannedSave> PlanSave(const PlanInputs& inputs, bool dedup_to_lowest_rank,
                                     const ChargeMemory& spend = ChargeNothing,
                                     const Steadiness* steadiness = nullptr);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_SAVE_PLANNER_H_
