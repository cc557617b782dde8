// The load planner: a pure function that computes what each rank must read, from a checkpoint and
// the ranks' local plans.
#ifndef SHARDKEEP_COMMON_PLAN_LOAD_PLANNER_H_
#define SHARDKEEP_COMMON_PLAN_LOAD_PLANNER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/format/checkpoint.h"
#include "common/plan/inputs.h"
#include "common/plan/matcher.h"
#include "common/plan/read_sharing.h"

namespace shardkeep {

// Returns an encoded LoadPlan for each rank. The n-th plan gets the per-rank parts that rank
// `first_rank + n` saved.
//   InvalidArgument:   keys are missing or types differ; the message lists all offenders.
//   DataLoss:          the checkpoint does not cover a wanted box.
//   ResourceExhausted: past a limit.
absl::StatusOr<std::vector<std::string>> PlanLoad(const Checkpoint& checkpoint,
                                                  const PlanInputs& inputs, MatchOptions options,
                                                  uint32_t first_rank = 0,
                                                  const ChargeMemory& spend = ChargeNothing,
                                                  const SharingOptions& sharing = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_LOAD_PLANNER_H_
