// Encodes and decodes the Binding message, which maps a table's rows to a checkpoint's entries.
#ifndef SHARDKEEP_COMMON_PLAN_BINDING_H_
#define SHARDKEEP_COMMON_PLAN_BINDING_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardkeep {

// Where one row of a table is in the checkpoint.
struct BoundRow {
  // The index of the row's group. Unset if the checkpoint has no entry for the row.
  std::optional<uint32_t> group;
  // The position of the row's entry among the entries of its group.
  uint32_t position = 0;
  std::string escaped_name;
  // The row's SavePlan.Comparison.family, or 0 if the row's replicas are not compared.
  uint32_t family = 0;
};

// Returns the Internal error for a finished plan that a rank cannot apply to its state.
absl::Status PlanMisfit();

std::string PackBinding(const std::vector<BoundRow>& rows);

absl::StatusOr<std::vector<BoundRow>> UnpackBinding(absl::string_view packed, size_t row_count);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_BINDING_H_
