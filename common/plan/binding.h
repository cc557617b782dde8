// Writes and reads the Binding message.
#ifndef SHARDKEEP_COMMON_PLAN_BINDING_H_
#define SHARDKEEP_COMMON_PLAN_BINDING_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardkeep {

// Where one row of a table is in the checkpoint.
struct BoundRow {
  // Empty if the checkpoint has nothing for the row.
  std::optional<uint32_t> group;
  // Among the entries of the group.
  uint32_t position = 0;
  std::string escaped_name;
  // As in SavePlan.Comparison.
  uint32_t family = 0;
};

// The error for a finished plan that a rank cannot apply to its state.
absl::Status PlanMisfit();

std::string PackBinding(const std::vector<BoundRow>& rows);

absl::StatusOr<std::vector<BoundRow>> UnpackBinding(absl::string_view packed, size_t row_count);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_BINDING_H_
