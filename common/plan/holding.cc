#include "common/plan/holding.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/leaf.h"
#include "common/format/rank_ranges.h"
#include "common/geometry/tiling.h"

namespace shardkeep {
namespace {

struct HeldBox {
  Box box;
  uint32_t rank;
};

std::string NameFamily(const MergedTree& tree, const MergedTree::Family& family) {
  std::string name = Quoted(FlatKey(*tree.leaves[family.leaves.front()].leaf));
  if (family.leaves.size() == 1) return name;
  return absl::StrCat(name, " (and ", family.leaves.size() - 1, " more laid out like it)");
}

std::string NameBox(const Holding& holding, uint32_t box) {
  const absl::Span<const uint32_t> holders = holding.HoldersOf(box);
  return absl::StrCat(ToString(holding.boxes[box]), " on ",
                      NameRanks({holders.begin(), holders.end()}));
}

// The order of the boxes, then of the ranks, in one pass over the numbers.
bool Precedes(const HeldBox* a, const HeldBox* b) {
  for (const Dims Box::*numbers : {&Box::offsets, &Box::sizes}) {
    const Dims& ours = a->box.*numbers;
    const auto [our, their] = std::mismatch(ours.begin(), ours.end(), (b->box.*numbers).begin());
    if (our != ours.end()) return *our < *their;
  }
  return a->rank < b->rank;
}

absl::Status AddBoxes(std::vector<HeldBox>& held, Holding& holding) {
  std::vector<HeldBox*> order;
  order.reserve(held.size());
  for (HeldBox& one : held) order.push_back(&one);
  if (!std::is_sorted(order.begin(), order.end(), Precedes)) {
    std::sort(order.begin(), order.end(), [](auto* a, auto* b) { return Precedes(a, b); });
  }
  for (HeldBox* one : order) {
    HeldBox& next = *one;
    const bool repeats = !holding.boxes.empty() && next.box == holding.boxes.back();
    if (repeats && next.rank == holding.holders.back()) {
      return Invalid("rank ", next.rank, " holds the box ", ToString(next.box), " twice");
    }
    if (!repeats || holding.per_rank) {
      holding.boxes.push_back(std::move(next.box));
      holding.starts.push_back(holding.starts.back());
    }
    holding.holders.push_back(next.rank);
    ++holding.starts.back();
  }
  return absl::OkStatus();
}

absl::Status Prove(const Holding& holding) {
  if (const auto twice = std::adjacent_find(holding.ranks.begin(), holding.ranks.end());
      twice != holding.ranks.end()) {
    return Invalid("the plan of rank ", *twice, " lists it twice");
  }
  if (holding.type->kind() == v1::LEAF_KIND_EMPTY_MAPPING) return absl::OkStatus();
  const Dims shape = ToDims(holding.type->shape());
  if (holding.per_rank) {
    const auto whole = std::count(holding.boxes.begin(), holding.boxes.end(), Box::Whole(shape));
    if (Volume(shape) == 0 ||
        (whole == std::ssize(holding.ranks) && whole == std::ssize(holding.boxes))) {
      return absl::OkStatus();
    }
    return Invalid("a per-rank tensor must be whole on each of ", NameRanks(holding.ranks));
  }
  const Tiling tiling = CheckTiling(BoxIndex(holding.boxes), shape);
  if (tiling.overlap) {
    return Invalid("the box ", NameBox(holding, tiling.overlap->first), " overlaps the box ",
                   NameBox(holding, tiling.overlap->second));
  }
  if (tiling.gap) {
    return Invalid("no rank holds ", ToString(*tiling.gap), " of the shape ", ToString(shape),
                   "; the tensor is in the state of ", NameRanks(holding.ranks));
  }
  return absl::OkStatus();
}

// Counted before any is decoded, so that too many are refused at once.
absl::Status CheckBoxCount(const TableUsage& usage, const MergedTree& tree, const Spend& spend) {
  std::vector<std::vector<size_t>> counts;
  for (const TableUsage::Table& table : usage.tables) {
    std::vector<size_t>& of_slot = counts.emplace_back(table.table->slots_size());
    for (const TableUsage::User& user : table.users) {
      for (uint32_t slot = 0; slot < user.part->slot_count(); ++slot) {
        of_slot[slot] += std::max(user.part->boxes(slot).count, 1U);
      }
    }
  }
  size_t total = 0;
  uint64_t bytes = 0;
  for (const MergedTree::Family& family : tree.families) {
    for (const auto [table, slot] : family.slots) {
      const int dims = usage.tables[table].table->slots(static_cast<int>(slot)).shape_size();
      total += counts[table][slot];
      bytes += counts[table][slot] * (sizeof(HeldBox) + 2 * sizeof(int64_t) * dims);
    }
  }
  SK_RETURN_IF_ERROR(CheckLimit(total, kMaxBoxes, "boxes in distinct layouts"));
  return spend(bytes);
}

}  // namespace

absl::StatusOr<std::vector<Holding>> GatherHoldings(const TableUsage& usage, const MergedTree& tree,
                                                    const Spend& spend) {
  SK_RETURN_IF_ERROR(CheckBoxCount(usage, tree, spend));
  std::vector<Holding> holdings;
  std::vector<HeldBox> held;
  for (const MergedTree::Family& family : tree.families) {
    Holding& holding = holdings.emplace_back();
    holding.per_rank = family.per_rank;
    held.clear();
    for (const auto [t, slot] : family.slots) {
      const TableUsage::Table& table = usage.tables[t];
      holding.type = &table.table->slots(static_cast<int>(slot));
      // A loop of its own, so that the waits for each rank's memory overlap.
      for (const TableUsage::User& user : table.users) {
        holding.ranks.push_back(user.rank);
        __builtin_prefetch(user.part->boxes(slot).offsets.data());
      }
      for (const TableUsage::User& user : table.users) {
        SK_ASSIGN_OR_RETURN(std::vector<Box> boxes, SlotBoxes(*table.table, slot, user));
        for (Box& box : boxes) held.push_back({std::move(box), user.rank});
      }
    }
    std::sort(holding.ranks.begin(), holding.ranks.end());
    absl::Status status = AddBoxes(held, holding);
    if (status.ok()) status = Prove(holding);
    if (!status.ok()) return Annotate(status, NameFamily(tree, family));
  }
  return holdings;
}

}  // namespace shardkeep
