#include "common/plan/ownership.h"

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

std::string NameBox(const Ownership& ownership, uint32_t box) {
  const absl::Span<const uint32_t> holders = ownership.HoldersOf(box);
  return absl::StrCat(ToString(ownership.boxes[box]), " on ",
                      NameRanks({holders.begin(), holders.end()}));
}

// Orders by box and then by rank, in one pass over the numbers.
bool Precedes(const HeldBox* a, const HeldBox* b) {
  for (const Dims Box::*numbers : {&Box::offsets, &Box::sizes}) {
    const Dims& ours = a->box.*numbers;
    const auto [our, their] = std::mismatch(ours.begin(), ours.end(), (b->box.*numbers).begin());
    if (our != ours.end()) return *our < *their;
  }
  return a->rank < b->rank;
}

absl::Status AddBoxes(std::vector<HeldBox>& held, Ownership& ownership) {
  std::vector<HeldBox*> order;
  order.reserve(held.size());
  for (HeldBox& one : held) order.push_back(&one);
  if (!std::is_sorted(order.begin(), order.end(), Precedes)) {
    std::sort(order.begin(), order.end(), [](auto* a, auto* b) { return Precedes(a, b); });
  }
  for (HeldBox* one : order) {
    HeldBox& next = *one;
    const bool repeats = !ownership.boxes.empty() && next.box == ownership.boxes.back();
    if (repeats && next.rank == ownership.holders.back()) {
      return Invalid("rank ", next.rank, " holds the box ", ToString(next.box), " twice");
    }
    if (!repeats || ownership.per_rank) {
      ownership.boxes.push_back(std::move(next.box));
      ownership.starts.push_back(ownership.starts.back());
    }
    ownership.holders.push_back(next.rank);
    ++ownership.starts.back();
  }
  return absl::OkStatus();
}

absl::Status Prove(const Ownership& ownership) {
  if (const auto twice = std::adjacent_find(ownership.ranks.begin(), ownership.ranks.end());
      twice != ownership.ranks.end()) {
    return Invalid("the plan of rank ", *twice, " lists it twice");
  }
  if (ownership.type->kind() == v1::LEAF_KIND_EMPTY_MAPPING) return absl::OkStatus();
  const Dims shape = ToDims(ownership.type->shape());
  if (ownership.per_rank) {
    const auto whole =
        std::count(ownership.boxes.begin(), ownership.boxes.end(), Box::Whole(shape));
    if (Volume(shape) == 0 ||
        (whole == std::ssize(ownership.ranks) && whole == std::ssize(ownership.boxes))) {
      return absl::OkStatus();
    }
    return Invalid("a per-rank tensor must be whole on each of ", NameRanks(ownership.ranks));
  }
  const Tiling tiling = CheckTiling(BoxIndex(ownership.boxes), shape);
  if (tiling.overlap) {
    return Invalid("the box ", NameBox(ownership, tiling.overlap->first), " overlaps the box ",
                   NameBox(ownership, tiling.overlap->second));
  }
  if (tiling.gap) {
    return Invalid("no rank holds ", ToString(*tiling.gap), " of the shape ", ToString(shape),
                   "; the tensor is in the state of ", NameRanks(ownership.ranks));
  }
  return absl::OkStatus();
}

// Counts the boxes before any is decoded, so that a plan with too many is refused at once.
absl::Status CheckBoxCount(const TableUsage& usage, const MergedTree& tree,
                           const ChargeMemory& charge) {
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
  return charge(bytes);
}

}  // namespace

absl::StatusOr<std::vector<Ownership>> GatherOwnership(const TableUsage& usage,
                                                       const MergedTree& tree,
                                                       const ChargeMemory& charge) {
  SK_RETURN_IF_ERROR(CheckBoxCount(usage, tree, charge));
  std::vector<Ownership> ownerships;
  std::vector<HeldBox> held;
  for (const MergedTree::Family& family : tree.families) {
    Ownership& ownership = ownerships.emplace_back();
    ownership.per_rank = family.per_rank;
    held.clear();
    for (const auto [t, slot] : family.slots) {
      const TableUsage::Table& table = usage.tables[t];
      ownership.type = &table.table->slots(static_cast<int>(slot));
      // Prefetch in a separate loop, so that the cache misses for the ranks' plans overlap.
      for (const TableUsage::User& user : table.users) {
        ownership.ranks.push_back(user.rank);
        __builtin_prefetch(user.part->boxes(slot).offsets.data());
      }
      for (const TableUsage::User& user : table.users) {
        SK_ASSIGN_OR_RETURN(std::vector<Box> boxes, SlotBoxes(*table.table, slot, user));
        for (Box& box : boxes) held.push_back({std::move(box), user.rank});
      }
    }
    std::sort(ownership.ranks.begin(), ownership.ranks.end());
    absl::Status status = AddBoxes(held, ownership);
    if (status.ok()) status = Prove(ownership);
    if (!status.ok()) return Annotate(status, NameFamily(tree, family));
  }
  return ownerships;
}

}  // namespace shardkeep
