#include "common/plan/save_planner.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "common/base/interner.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/format/boxes.h"
#include "common/format/leaf.h"
#include "common/format/parsed_size.h"
#include "common/format/rank_ranges.h"
#include "common/plan/binding.h"
#include "common/plan/dedup.h"
#include "common/plan/ties.h"

namespace shardkeep {
namespace {

// Adds `message` to `list` unless an equal one is there. Returns its index.
template <typename Message>
uint32_t AddOnce(Message message, Interner<std::string>& ids,
                 google::protobuf::RepeatedPtrField<Message>& list) {
  const auto [id, is_new] = ids.Intern(message.SerializeAsString());
  if (is_new) list.Add(std::move(message));
  return id;
}

v1::Layout MakeLayout(const Ownership& ownership, const Writers& writers, uint32_t family,
                      uint32_t rotation) {
  v1::Layout layout;
  *layout.mutable_shape() = ownership.type->shape();
  layout.set_per_rank(ownership.per_rank);
  for (size_t box = 0; box < ownership.boxes.size(); ++box) {
    AppendBox(ownership.boxes[box], *layout.mutable_boxes());
    layout.add_ranks(writers.WriterOf(ownership, family, box, rotation));
  }
  return layout;
}

// Puts the groups with wider elements first, which aligns every tensor in its file without padding.
void SortGroups(v1::Structure& structure) {
  std::vector<std::pair<int64_t, int>> order;
  order.reserve(structure.groups_size());
  for (int g = 0; g < structure.groups_size(); ++g) {
    order.emplace_back(-LeafElementBytes(structure.groups(g).dtype()), g);
  }
  std::sort(order.begin(), order.end());
  google::protobuf::RepeatedPtrField<v1::Group> sorted;
  std::vector<uint32_t> moved_to(order.size());
  for (const auto& [width, g] : order) {
    moved_to[g] = sorted.size();
    *sorted.Add() = structure.groups(g);
  }
  structure.mutable_groups()->Swap(&sorted);
  for (v1::Entry& entry : *structure.mutable_entries()) entry.set_group(moved_to[entry.group()]);
}

absl::StatusOr<v1::Structure> BuildStructure(const MergedTree& tree,
                                             const std::vector<Ownership>& ownerships,
                                             const Writers& writers, uint32_t world_size,
                                             const std::vector<uint32_t>& same_as,
                                             const Steadiness& steadiness,
                                             const ChargeMemory& charge) {
  v1::Structure structure;
  structure.set_world_size(world_size);
  Interner<std::string> holder_ids;
  Interner<std::string> layout_ids;
  Interner<std::string> group_ids;
  std::vector<uint32_t> holders_of_family;
  holders_of_family.reserve(ownerships.size());
  for (const Ownership& ownership : ownerships) {
    holders_of_family.push_back(
        AddOnce(ToRanges(ownership.ranks), holder_ids, *structure.mutable_holders()));
  }
  absl::flat_hash_map<std::tuple<uint32_t, uint32_t, bool>, uint32_t> group_of_rotation;
  for (size_t i = 0; i < tree.leaves.size(); ++i) {
    const MergedTree::Leaf& leaf = tree.leaves[i];
    v1::Entry& entry = *structure.add_entries();
    *entry.mutable_leaf() = *leaf.leaf;
    entry.set_holders(holders_of_family[leaf.family]);
    entry.set_escaped_name(leaf.escaped_name);
    if (same_as[i] != MergedTree::kNoLeaf) {
      entry.set_same_as(same_as[i] + 1);
      continue;
    }
    const bool is_steady = ownerships[leaf.family].type->kind() == v1::LEAF_KIND_TENSOR &&
                           steadiness.IsSteady(*leaf.leaf);
    const auto [known, is_new] =
        group_of_rotation.try_emplace({leaf.family, writers.rotation[i], is_steady});
    if (is_new) {
      const Ownership& ownership = ownerships[leaf.family];
      // For each box, the estimate covers the layout, its encoding, the box's Duty and its place in
      // a file.
      SK_RETURN_IF_ERROR(charge(ownership.boxes.size() * (48 + 24 * ownership.type->shape_size())));
      v1::Group group;
      group.set_kind(ownership.type->kind());
      group.set_dtype(ownership.type->dtype());
      if (is_steady) {
        group.set_file_set(kSteadyFileSet);
        structure.set_file_sets(kSteadyFileSet + 1);
      }
      group.set_layout(AddOnce(MakeLayout(ownership, writers, leaf.family, writers.rotation[i]),
                               layout_ids, *structure.mutable_layouts()));
      known->second = AddOnce(std::move(group), group_ids, *structure.mutable_groups());
    }
    entry.set_group(known->second);
  }
  for (v1::Entry& entry : *structure.mutable_entries()) {
    if (entry.same_as() != 0)
      entry.set_group(structure.entries(static_cast<int>(entry.same_as()) - 1).group());
  }
  SortGroups(structure);
  return structure;
}

// How the holders of each family compare their replicas. Ranks hash the boxes that they hold, so
// this is computed before ChooseWriters cuts any box into pieces.
struct Comparisons {
  // Indexed by family: whether it has replicas to compare, and whether it is small (see IsSmall).
  std::vector<bool> compared;
  std::vector<bool> small;
  // For each rank, one pair for each box that it holds of a compared family: the family's index
  // plus one, and the box's weight.
  std::vector<std::vector<std::pair<uint32_t, int32_t>>> weights;
};

absl::StatusOr<Comparisons> WeighReplicas(const std::vector<Ownership>& ownerships,
                                          uint32_t world_size, const ChargeMemory& charge) {
  Comparisons comparisons;
  comparisons.weights.resize(world_size);
  for (uint32_t family = 0; family < ownerships.size(); ++family) {
    const Ownership& ownership = ownerships[family];
    comparisons.compared.push_back(ownership.holders.size() > ownership.boxes.size());
    comparisons.small.push_back(IsSmall(ownership));
    if (!comparisons.compared.back()) continue;
    SK_RETURN_IF_ERROR(charge(ownership.holders.size() * sizeof(std::pair<uint32_t, int32_t>)));
    for (size_t box = 0; box < ownership.boxes.size(); ++box) {
      const absl::Span<const uint32_t> holders = ownership.HoldersOf(box);
      for (uint32_t rank : holders) {
        comparisons.weights[rank].emplace_back(family + 1,
                                               rank == holders[0] ? 1 - std::ssize(holders) : 1);
      }
    }
  }
  return comparisons;
}

// Returns a packed Binding for each table.
std::vector<std::string> PackBindings(const MergedTree& tree, const Comparisons& comparisons,
                                      const v1::Structure& structure) {
  std::vector<BoundRow> of_leaf;
  std::vector<uint32_t> counts(structure.groups_size());
  for (const v1::Entry& entry : structure.entries()) {
    const uint32_t family = tree.leaves[of_leaf.size()].family;
    if (entry.same_as() != 0) {
      of_leaf.emplace_back();
      continue;
    }
    of_leaf.push_back({entry.group(), counts[entry.group()]++, entry.escaped_name(),
                       comparisons.compared[family] ? family + 1 : 0});
  }
  std::vector<std::string> bindings;
  for (const std::vector<uint32_t>& leaves : tree.leaf_of_row) {
    std::vector<BoundRow> rows;
    rows.reserve(leaves.size());
    for (uint32_t leaf : leaves) {
      rows.push_back(leaf == MergedTree::kNoLeaf ? BoundRow() : of_leaf[leaf]);
    }
    bindings.push_back(PackBinding(rows));
  }
  return bindings;
}

absl::StatusOr<std::vector<std::string>> FinishPlans(const TableUsage& usage,
                                                     const MergedTree& tree,
                                                     const Comparisons& comparisons,
                                                     const v1::Structure& structure,
                                                     const ChargeMemory& charge) {
  struct Duty {
    uint32_t group;
    uint32_t dims;
    const int64_t* offsets;
    const int64_t* sizes;
  };
  std::vector<std::vector<Duty>> duties(structure.world_size());
  for (int g = 0; g < structure.groups_size(); ++g) {
    const v1::Layout& layout = structure.layouts(static_cast<int>(structure.groups(g).layout()));
    Duty duty{static_cast<uint32_t>(g), static_cast<uint32_t>(layout.shape_size()),
              layout.boxes().offsets().data(), layout.boxes().sizes().data()};
    for (uint32_t rank : layout.ranks()) {
      duties[rank].push_back(duty);
      duty.offsets += duty.dims;
      duty.sizes += duty.dims;
    }
  }
  const std::vector<std::string> bindings = PackBindings(tree, comparisons, structure);
  std::vector<std::string> plans;
  size_t total_bytes = 0;
  v1::SavePlan plan;
  for (uint32_t rank = 0; rank < structure.world_size(); ++rank) {
    plan.Clear();
    plan.set_file_sets(structure.file_sets());
    for (uint32_t table : usage.tables_of_rank[rank]) plan.add_bindings(bindings[table]);
    // Each duty points into a different layout, far in memory from the previous one.
    for (const Duty& duty : duties[rank]) {
      __builtin_prefetch(duty.offsets);
      __builtin_prefetch(duty.sizes);
    }
    v1::SavePlan::Write* write = nullptr;
    for (const auto& [group, dims, offsets, sizes] : duties[rank]) {
      if (write == nullptr || write->group() != group) {
        write = plan.add_writes();
        write->set_group(group);
        write->set_file_set(structure.groups(static_cast<int>(group)).file_set());
      }
      AppendBox({Dims(offsets, offsets + dims), Dims(sizes, sizes + dims)},
                *write->mutable_boxes());
    }
    v1::SavePlan::Comparison* comparison = nullptr;
    for (const auto& [family, weight] : comparisons.weights[rank]) {
      if (comparison == nullptr || comparison->family() != family) {
        comparison =
            comparisons.small[family - 1] ? plan.add_comparisons() : plan.add_large_comparisons();
        comparison->set_family(family);
      }
      comparison->add_weights(weight);
    }
    total_bytes += plans.emplace_back(plan.SerializeAsString()).size();
    SK_RETURN_IF_ERROR(CheckLimit(total_bytes, kMaxPlanBytes, "bytes of finished plans"));
    SK_RETURN_IF_ERROR(charge(plans.back().size()));
  }
  return plans;
}

}  // namespace

absl::StatusOr<PlannedSave> PlanSave(const PlanInputs& inputs, bool dedup_to_lowest_rank,
                                     const ChargeMemory& charge, const Steadiness* steadiness) {
  const auto world_size = static_cast<uint32_t>(inputs.plans.size());
  SK_ASSIGN_OR_RETURN(const TableUsage usage, IndexTables(inputs));
  SK_ASSIGN_OR_RETURN(MergedTree tree, MergeTables(usage));
  SK_ASSIGN_OR_RETURN(std::vector<Ownership> ownerships, GatherOwnership(usage, tree, charge));
  const std::vector<uint32_t> same_as = steadiness != nullptr
                                            ? TieLeaves(usage, ownerships, tree)
                                            : std::vector(tree.leaves.size(), MergedTree::kNoLeaf);
  SK_ASSIGN_OR_RETURN(const Comparisons comparisons, WeighReplicas(ownerships, world_size, charge));
  SK_ASSIGN_OR_RETURN(const Writers writers,
                      ChooseWriters(tree, ownerships, world_size, dedup_to_lowest_rank, charge));
  PlannedSave planned;
  SK_ASSIGN_OR_RETURN(planned.structure,
                      BuildStructure(tree, ownerships, writers, world_size, same_as,
                                     steadiness != nullptr ? *steadiness : Steadiness(), charge));
  // A saved checkpoint must be loadable, so refuse now a manifest that readers would refuse.
  const std::string encoded = planned.structure.SerializeAsString();
  SK_RETURN_IF_ERROR(
      CheckLimit(encoded.size() + size_t{64} * world_size, kMaxManifestBytes, "bytes of manifest"));
  SK_RETURN_IF_ERROR(
      CheckLimit(ParsedBytes(encoded, *v1::Structure::descriptor()) + size_t{256} * world_size,
                 kMaxParsedBytes, "bytes of memory for the manifest"));
  SK_ASSIGN_OR_RETURN(planned.finished_plans,
                      FinishPlans(usage, tree, comparisons, planned.structure, charge));
  return planned;
}

}  // namespace shardkeep
