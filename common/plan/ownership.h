// Who holds which box of one family of leaves, with the proof that the boxes tile the shape.
#ifndef SHARDKEEP_COMMON_PLAN_OWNERSHIP_H_
#define SHARDKEEP_COMMON_PLAN_OWNERSHIP_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/plan/merged_tree.h"

namespace shardkeep {

struct Ownership {
  const v1::Table::Slot* type = nullptr;
  bool per_rank = false;
  // The ranks whose state has the leaves, with or without a box. Ascending.
  std::vector<uint32_t> ranks;
  // Distinct and sorted; or, if per-rank, the whole shape once for each rank.
  std::vector<Box> boxes;
  // Box b's holders are `holders[starts[b]]` up to `holders[starts[b + 1]]`, ascending.
  std::vector<uint32_t> holders;
  std::vector<uint32_t> starts = {0};

  absl::Span<const uint32_t> HoldersOf(size_t box) const {
    return {holders.data() + starts[box], starts[box + 1] - starts[box]};
  }
};

// One for each family. InvalidArgument, naming tensor, boxes and ranks, for a box out of bounds,
// an overlap or a gap.
absl::StatusOr<std::vector<Ownership>> GatherOwnership(const TableUsage& usage,
                                                       const MergedTree& tree,
                                                       const ChargeMemory& charge);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_OWNERSHIP_H_
