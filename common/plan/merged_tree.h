// Merges the ranks' tables into one tree. The cost depends on the tables, not on the ranks.
#ifndef SHARDKEEP_COMMON_PLAN_MERGED_TREE_H_
#define SHARDKEEP_COMMON_PLAN_MERGED_TREE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/inputs.h"

namespace shardkeep {

struct MergedTree {
  struct SlotRef {
    uint32_t table;
    uint32_t slot;
  };
  // Leaves that come from the same slots of the same tables. They are spread alike.
  struct Family {
    std::vector<SlotRef> slots;
    bool per_rank = false;
    // Indexes into `leaves`, ascending.
    std::vector<uint32_t> leaves;
  };
  struct Leaf {
    const v1::Leaf* leaf;
    uint32_t family = 0;
    // Set where the flattened key is reserved or an earlier leaf has it.
    std::string escaped_name;
  };
  static constexpr uint32_t kNoLeaf = UINT32_MAX;

  // In order of first appearance.
  std::vector<Leaf> leaves;
  std::vector<Family> families;
  // By table, then by row. kNoLeaf for an empty mapping that another rank has filled.
  std::vector<std::vector<uint32_t>> leaf_of_row;
};

// InvalidArgument, naming the key and the ranks, where they disagree on what a path holds.
absl::StatusOr<MergedTree> MergeTables(const TableUsage& usage);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_MERGED_TREE_H_
