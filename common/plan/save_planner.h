// From the ranks' local plans to the global metadata and the finished plans. A pure function.
#ifndef SHARDKEEP_COMMON_PLAN_SAVE_PLANNER_H_
#define SHARDKEEP_COMMON_PLAN_SAVE_PLANNER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/inputs.h"

namespace shardkeep {

struct PlannedSave {
  v1::Structure structure;
  // By rank: an encoded SavePlan.
  std::vector<std::string> finished_plans;
};

//   InvalidArgument:   the ranks disagree, or their boxes do not tile a tensor.
//   ResourceExhausted: past a limit.
absl::StatusOr<PlannedSave> PlanSave(const PlanInputs& inputs, bool dedup_to_lowest_rank,
                                     const ChargeMemory& spend = ChargeNothing);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_SAVE_PLANNER_H_
