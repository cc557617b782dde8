#include "common/plan/merged_tree.h"

#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "common/base/interner.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/leaf.h"
#include "common/format/names.h"
#include "common/format/rank_ranges.h"

namespace shardkeep {
namespace {

constexpr uint32_t kNone = MergedTree::kNoLeaf;

class Merger {
 public:
  explicit Merger(const TableUsage& usage) : usage_(usage) {}

  absl::Status AddTable(uint32_t table) {
    std::vector<uint32_t>& drafts = draft_of_row_.emplace_back();
    for (const v1::Table::Row& row : usage_.tables[table].table->rows()) {
      SK_ASSIGN_OR_RETURN(const uint32_t draft, AddRow(table, row));
      drafts.push_back(draft);
    }
    return CheckLimit(drafts_.size(), kMaxLeaves, "tensors and values");
  }

  MergedTree Finish() && {
    MergedTree tree;
    Interner<uint32_t> families;
    std::vector<uint32_t> leaf_of_draft;
    for (const Draft& draft : drafts_) {
      if (draft.node != kNone && nodes_[draft.node].has_children) {
        leaf_of_draft.push_back(kNone);
        continue;
      }
      const auto [family, is_new] = families.Intern(draft.chain);
      if (is_new) tree.families.push_back({SlotsOf(draft.chain), draft.node == kNone, {}});
      leaf_of_draft.push_back(tree.leaves.size());
      tree.families[family].leaves.push_back(tree.leaves.size());
      tree.leaves.push_back({draft.leaf, family, ""});
    }
    tree.leaf_of_row = std::move(draft_of_row_);
    for (std::vector<uint32_t>& rows : tree.leaf_of_row) {
      for (uint32_t& row : rows) row = leaf_of_draft[row];
    }
    return tree;
  }

 private:
  // What a table says that a path holds.
  struct Claim {
    enum Kind { kMapping, kSequence, kPerRank, kLeaf } kind;
    uint32_t table;
    // The leaf's type. Set only if `kind` is kLeaf.
    const v1::Table::Slot* slot = nullptr;
  };
  struct Node {
    Claim claim;
    uint32_t draft = kNone;
    bool has_children = false;
  };
  struct Draft {
    const v1::Leaf* leaf;
    // An index into `nodes_`, or kNone for a per-rank leaf. Below a per-rank mark the ranks need
    // not agree, and their leaves are not merged.
    uint32_t node;
    // The index in `links_` of the last link in the list of slots that the leaf came from.
    uint32_t chain;
  };
  struct Link {
    uint32_t previous;
    MergedTree::SlotRef slot;
  };

  absl::StatusOr<uint32_t> AddRow(uint32_t table, const v1::Table::Row& row) {
    const v1::Leaf& leaf = row.leaf();
    const v1::Table::Slot& slot = usage_.tables[table].table->slots(static_cast<int>(row.slot()));
    uint32_t node = kNone;
    for (int depth = 0; depth < leaf.path_size(); ++depth) {
      if (node != kNone) nodes_[node].has_children = true;
      const Claim claim = ClaimAt(leaf, depth, table, slot);
      const auto [child, is_new] = node_ids_.Intern({node, StepKey(leaf.path(depth))});
      node = child;
      if (is_new) nodes_.push_back({claim});
      if (!Agree(nodes_[node].claim, claim)) {
        return Invalid(Quoted(FlatKey(leaf, depth + 1)), " is ", Describe(nodes_[node].claim),
                       " but ", Describe(claim));
      }
      if (claim.kind == Claim::kPerRank) {
        drafts_.push_back({&leaf, kNone, Extend(kNone, table, row.slot(), true)});
        return drafts_.size() - 1;
      }
    }
    if (nodes_[node].draft == kNone) {
      nodes_[node].draft = drafts_.size();
      drafts_.push_back({&leaf, node, kNone});
    }
    uint32_t& chain = drafts_[nodes_[node].draft].chain;
    chain = Extend(chain, table, row.slot(), false);
    return nodes_[node].draft;
  }

  static Claim ClaimAt(const v1::Leaf& leaf, int depth, uint32_t table,
                       const v1::Table::Slot& slot) {
    if (leaf.path(depth).per_rank()) return {Claim::kPerRank, table};
    if (depth + 1 < leaf.path_size()) {
      return {IsPosition(leaf.path(depth + 1)) ? Claim::kSequence : Claim::kMapping, table};
    }
    if (slot.kind() == v1::LEAF_KIND_EMPTY_MAPPING) return {Claim::kMapping, table};
    return {Claim::kLeaf, table, &slot};
  }

  static bool Agree(const Claim& a, const Claim& b) {
    if (a.kind != b.kind) return false;
    return a.kind != Claim::kLeaf ||
           (a.slot->kind() == b.slot->kind() && a.slot->dtype() == b.slot->dtype() &&
            ToDims(a.slot->shape()) == ToDims(b.slot->shape()));
  }

  std::string Describe(const Claim& claim) const {
    std::vector<uint32_t> ranks;
    for (const TableUsage::User& user : usage_.tables[claim.table].users)
      ranks.push_back(user.rank);
    const std::string where = " on " + NameRanks(std::move(ranks));
    if (claim.kind == Claim::kMapping) return "a mapping" + where;
    if (claim.kind == Claim::kSequence) return "a list with tensors" + where;
    if (claim.kind == Claim::kPerRank) return "marked per-rank" + where;
    return DescribeType(claim.slot->kind(), claim.slot->dtype(), ToDims(claim.slot->shape())) +
           where;
  }

  uint32_t Extend(uint32_t chain, uint32_t table, uint32_t slot, bool per_rank) {
    const auto [link, is_new] = link_ids_.Intern({chain, table, slot, per_rank});
    if (is_new) links_.push_back({chain, {table, slot}});
    return link;
  }

  std::vector<MergedTree::SlotRef> SlotsOf(uint32_t chain) const {
    std::vector<MergedTree::SlotRef> slots;
    for (; chain != kNone; chain = links_[chain].previous) slots.push_back(links_[chain].slot);
    return {slots.rbegin(), slots.rend()};
  }

  const TableUsage& usage_;
  Interner<std::pair<uint32_t, std::string>> node_ids_;
  std::vector<Node> nodes_;
  Interner<std::tuple<uint32_t, uint32_t, uint32_t, bool>> link_ids_;
  std::vector<Link> links_;
  std::vector<Draft> drafts_;
  std::vector<std::vector<uint32_t>> draft_of_row_;
};

// Gives every path a unique name. The first path with a given flattened key keeps that key, and
// later paths get the suffixes "~2", "~3" and so on. A reserved key gets the prefix "~".
void EscapeNames(std::vector<MergedTree::Leaf>& leaves) {
  std::vector<std::string> keys;
  keys.reserve(leaves.size());
  absl::flat_hash_map<std::string, const v1::Leaf*> owners;
  for (const MergedTree::Leaf& leaf : leaves) {
    owners.emplace(keys.emplace_back(FlatKey(*leaf.leaf)), leaf.leaf);
  }
  absl::flat_hash_map<std::string, std::string> name_of_path;
  absl::flat_hash_map<std::string, int> last_suffix;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const v1::Leaf* leaf = leaves[i].leaf;
    const v1::Leaf* owner = owners.at(keys[i]);
    const bool reserved = IsReservedKey(keys[i]);
    if (!reserved && (owner == leaf || PathKey(*owner) == PathKey(*leaf))) continue;
    std::string& name = name_of_path[PathKey(*leaf)];
    if (name.empty()) {
      const std::string stem = reserved ? "~" + keys[i] : keys[i];
      for (name = stem; !owners.emplace(name, leaf).second;) {
        name = absl::StrCat(stem, "~", ++last_suffix[stem] + 1);
      }
    }
    leaves[i].escaped_name = name;
  }
}

}  // namespace

absl::StatusOr<MergedTree> MergeTables(const TableUsage& usage) {
  Merger merger(usage);
  for (uint32_t table = 0; table < usage.tables.size(); ++table) {
    SK_RETURN_IF_ERROR(merger.AddTable(table));
  }
  MergedTree tree = std::move(merger).Finish();
  EscapeNames(tree.leaves);
  return tree;
}

}  // namespace shardkeep
