#include "common/plan/ties.h"

#include "absl/algorithm/container.h"

namespace shardkeep {
namespace {

bool AreShardedAlike(const Ownership& a, const Ownership& b) {
  return !a.per_rank && !b.per_rank && a.type->kind() == v1::LEAF_KIND_TENSOR &&
         a.type->SerializeAsString() == b.type->SerializeAsString() && a.boxes == b.boxes &&
         a.starts == b.starts && a.holders == b.holders;
}

}  // namespace

std::vector<uint32_t> TieLeaves(const TableUsage& usage, const std::vector<Ownership>& ownerships,
                                MergedTree& tree) {
  constexpr uint32_t kNone = MergedTree::kNoLeaf;
  std::vector<uint32_t> same_as(tree.leaves.size(), kNone);
  const auto claims_a_tie = [](const TableUsage::Table& table) {
    return absl::c_any_of(table.table->rows(), std::mem_fn(&v1::Table::Row::has_same_as));
  };
  if (absl::c_none_of(usage.tables, claims_a_tie)) return same_as;

  absl::flat_hash_map<std::string, uint32_t> leaf_at;
  for (uint32_t i = 0; i < tree.leaves.size(); ++i)
    leaf_at[tree.leaves[i].leaf->SerializeAsString()] = i;
  std::vector<bool> is_denied(tree.leaves.size());
  for (size_t t = 0; t < usage.tables.size(); ++t) {
    const auto& [table, users] = usage.tables[t];
    std::vector<bool> is_held(table->slots_size());
    for (uint32_t slot = 0; slot < is_held.size(); ++slot) {
      is_held[slot] =
          absl::c_any_of(users, [&](auto& user) { return user.part->boxes(slot).count; });
    }
    for (int r = 0; r < table->rows_size(); ++r) {
      const uint32_t leaf = tree.leaf_of_row[t][r];
      if (leaf == kNone || !is_held[table->rows(r).slot()]) continue;
      const auto named = leaf_at.find(table->rows(r).same_as().SerializeAsString());
      const uint32_t other = named != leaf_at.end() ? named->second : kNone;
      if (other == kNone || (same_as[leaf] != kNone && same_as[leaf] != other))
        is_denied[leaf] = true;
      same_as[leaf] = other;
    }
  }

  const std::vector<uint32_t> claimed = same_as;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, bool> are_alike;
  for (uint32_t leaf = 0; leaf < same_as.size(); ++leaf) {
    const uint32_t other = std::exchange(same_as[leaf], kNone);
    if (other == kNone || is_denied[leaf] || claimed[other] != kNone) continue;
    const std::pair families(tree.leaves[leaf].family, tree.leaves[other].family);
    const auto [alike, is_new] = are_alike.try_emplace(families);
    if (is_new)
      alike->second = AreShardedAlike(ownerships[families.first], ownerships[families.second]);
    if (alike->second) same_as[leaf] = other;
  }
  for (MergedTree::Family& family : tree.families) {
    std::erase_if(family.leaves, [&](uint32_t leaf) { return same_as[leaf] != kNone; });
  }
  return same_as;
}

}  // namespace shardkeep
