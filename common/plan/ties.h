// Finds the tensors that are one tensor under several names, so that a save stores them once.
#ifndef SHARDKEEP_COMMON_PLAN_TIES_H_
#define SHARDKEEP_COMMON_PLAN_TIES_H_

#include <vector>

#include "common/plan/merged_tree.h"
#include "common/plan/ownership.h"

namespace shardkeep {

// Returns, for each leaf, the leaf whose bytes it has, or MergedTree::kNoLeaf. Two leaves are tied
// if they are sharded alike and every rank that holds a box says that they share its memory. A tied
// leaf is taken out of its family, because no rank writes it.
std::vector<uint32_t> TieLeaves(const TableUsage& usage, const std::vector<Ownership>& ownerships,
                                MergedTree& tree);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_TIES_H_
