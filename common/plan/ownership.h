// Works out which ranks hold each box of a family of leaves, and checks that the boxes tile the
// shape.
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
  // The ranks whose state has the family's leaves, whether or not they hold a box, in ascending
  // order.
  std::vector<uint32_t> ranks;
  // The distinct boxes, sorted. For a per-rank family it has the whole shape once for each rank.
  std::vector<Box> boxes;
  // The ranks that hold box b are `holders[starts[b]]` up to, but not including, `holders[starts[b
  // + 1]]`, in ascending order.
  std::vector<uint32_t> holders;
  std::vector<uint32_t> starts = {0};

  absl::Span<const uint32_t> HoldersOf(size_t box) const {
    return {holders.data() + starts[box], starts[box + 1] - starts[box]};
  }
};

// Returns one Ownership for each family of `tree`.
//   InvalidArgument:   a box is out of bounds, or boxes overlap or leave a gap. The message names
//                      the tensor, the boxes and the ranks.
//   ResourceExhausted: there are too many boxes.
absl::StatusOr<std::vector<Ownership>> GatherOwnership(const TableUsage& usage,
                                                       const MergedTree& tree,
                                                       const ChargeMemory& charge);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_OWNERSHIP_H_
