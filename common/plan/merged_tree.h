// Merges the ranks' tables into one tree. The cost grows with the number of distinct tables, not
// with the number of ranks.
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
  // A family is a set of leaves that come from the same slots of the same tables, and that are
  // therefore sharded over the ranks in the same way.
  struct Family {
    std::vector<SlotRef> slots;
    bool per_rank = false;
    // Indexes into `leaves`, ascending.
    std::vector<uint32_t> leaves;
  };
  struct Leaf {
    const v1::Leaf* leaf;
    uint32_t family = 0;
    // The name to store the leaf under, if its flattened key is reserved or belongs to an earlier
    // leaf. Empty otherwise.
    std::string escaped_name;
  };
  static constexpr uint32_t kNoLeaf = UINT32_MAX;

  // The leaves of all tables, in order of first appearance.
  std::vector<Leaf> leaves;
  std::vector<Family> families;
  // `leaf_of_row[table][row]` is an index into `leaves`. It is kNoLeaf for an empty mapping in
  // which another rank has children.
  std::vector<std::vector<uint32_t>> leaf_of_row;
};

// Returns the merged tree. Returns InvalidArgument, naming the key and the ranks, if ranks disagree
// on what a path holds, and ResourceExhausted if there are too many leaves.
absl::StatusOr<MergedTree> MergeTables(const TableUsage& usage);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_MERGED_TREE_H_
