#include "common/plan/load_planner.h"

#include <algorithm>

#include "common/base/interner.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/format/boxes.h"
#include "common/format/packed.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

// Returns, indexed by user and then by slot, whether another user of the table wants the same
// boxes. The result is only a hint, so it compares just the offsets of the first box.
std::vector<std::vector<bool>> FindShared(const TableUsage::Table& table) {
  const auto slots = static_cast<uint32_t>(table.table->slots_size());
  std::vector<std::vector<bool>> shared(table.users.size(), std::vector<bool>(slots));
  for (uint32_t slot = 0; slot < slots && table.users.size() > 1; ++slot) {
    absl::flat_hash_map<absl::Span<const int64_t>, size_t> first_users(table.users.size());
    for (size_t user = 0; user < table.users.size(); ++user) {
      const BoxNumbers boxes = table.users[user].part->boxes(slot);
      const auto corner = boxes.offsets.first(boxes.offsets.size() / std::max(boxes.count, 1U));
      if (const auto [first, is_new] = first_users.try_emplace(corner, user); !is_new) {
        shared[first->second][slot] = shared[user][slot] = true;
      }
    }
  }
  return shared;
}

// Builds one rank's plan.
class PlanBuilder {
 public:
  PlanBuilder(const Checkpoint& checkpoint, uint32_t rank, v1::LoadPlan& plan,
              const ChargeMemory& charge, ReadSharer* sharer)
      : checkpoint_(checkpoint), rank_(rank), plan_(plan), charge_(charge), sharer_(sharer) {}

  absl::Status AddSource(uint32_t part, const Matcher::Match::Source& matched,
                         const std::vector<Box>& wanted, bool shared) {
    const auto [slot, group, rows] = matched;
    v1::LoadPlan::Source& source = *plan_.add_sources();
    source.set_part(part);
    source.set_slot(slot);
    source.set_group(group);
    source.set_dtype(checkpoint_.group(group).dtype());
    source.set_per_rank(checkpoint_.layout_of(group).per_rank());
    const std::vector<Box>& stored = checkpoint_.boxes_of(group).boxes();
    for (uint32_t w = 0; w < wanted.size(); ++w) {
      int64_t covered = 0;
      const auto found = StoredBoxes(group, wanted[w]);
      SK_RETURN_IF_ERROR(charge_(found.size() * (sizeof(v1::LoadPlan::Piece) +
                                                 2 * sizeof(int64_t) * wanted[w].sizes.size())));
      for (uint32_t box : found) {
        const FileMap::Place& place = checkpoint_.file_map().places[group][box];
        v1::LoadPlan::Piece& piece = *source.add_pieces();
        piece.set_wanted(w);
        piece.set_file(AddFile(place.file));
        piece.set_start(place.start);
        piece.set_shared(shared && !source.per_rank());
        AppendBox(stored[box], *source.mutable_boxes());
        const Box both = *Intersect(stored[box], wanted[w]);
        covered += Volume(both.sizes);
        if (sharer_ != nullptr && !source.per_rank())
          sharer_->AddPiece(rank_, group, box, both.sizes, rows);
      }
      // The stored boxes are disjoint, so they cover the wanted box exactly if the volumes are
      // equal.
      if (covered != Volume(wanted[w].sizes)) {
        return Damaged("the checkpoint does not cover the box ", ToString(wanted[w]), " that rank ",
                       rank_, " wants");
      }
      pieces_ += found.size();
      SK_RETURN_IF_ERROR(CheckLimit(pieces_, kMaxPiecesPerRank, "pieces for one rank to read"));
    }
    return absl::OkStatus();
  }

 private:
  absl::InlinedVector<uint32_t, 8> StoredBoxes(uint32_t group, const Box& wanted) const {
    absl::InlinedVector<uint32_t, 8> found;
    if (const v1::Layout& layout = checkpoint_.layout_of(group); layout.per_rank()) {
      const auto own = std::lower_bound(layout.ranks().begin(), layout.ranks().end(), rank_);
      if (own != layout.ranks().end() && *own == rank_)
        found.push_back(own - layout.ranks().begin());
      return found;
    }
    const BoxIndex& index = checkpoint_.boxes_of(group);
    index.Search(wanted, [&](uint32_t box) {
      found.push_back(box);
      // The caller reads these next, and with many layouts they are not in the CPU cache.
      __builtin_prefetch(&index.boxes()[box].offsets);
      __builtin_prefetch(&index.boxes()[box].sizes);
      __builtin_prefetch(&checkpoint_.file_map().places[group][box]);
    });
    std::sort(found.begin(), found.end());
    return found;
  }

  uint32_t AddFile(uint32_t file) {
    const auto [id, is_new] = files_.Intern(file);
    if (!is_new) return id;
    if (sharer_ != nullptr) sharer_->AddFile(rank_, file);
    v1::ShardFile& added = *plan_.add_files() =
        checkpoint_.manifest().files(static_cast<int>(file));
    added.clear_sample();
    added.clear_content_hash();
    return id;
  }

  const Checkpoint& checkpoint_;
  const uint32_t rank_;
  v1::LoadPlan& plan_;
  const ChargeMemory& charge_;
  ReadSharer* const sharer_;
  Interner<uint32_t> files_;
  size_t pieces_ = 0;
};

// Returns, for each group, how many rows of the distinct tables take one of its entries.
std::vector<uint64_t> CountWantedRows(const Checkpoint& checkpoint, const TableUsage& usage,
                                      Matcher& matcher) {
  std::vector<uint64_t> rows(checkpoint.structure().groups_size());
  for (uint32_t table = 0; table < usage.tables.size(); ++table) {
    for (const auto& source :
         matcher.MatchTable(table, usage.tables[table].users[0].rank).sources) {
      rows[source.group] += source.rows;
    }
  }
  return rows;
}

std::string PackSummary(const Checkpoint& checkpoint, const Matcher& matcher) {
  v1::LoadSummary summary;
  *summary.mutable_commit() = checkpoint.manifest().commit();
  summary.set_world_size(checkpoint.structure().world_size());
  for (std::string& name : matcher.Unused()) summary.add_unused(std::move(name));
  summary.set_folder(checkpoint.folder());
  return Pack(summary);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> PlanLoad(const Checkpoint& checkpoint,
                                                  const PlanInputs& inputs, MatchOptions options,
                                                  uint32_t first_rank, const ChargeMemory& charge,
                                                  const SharingOptions& sharing) {
  SK_ASSIGN_OR_RETURN(const TableUsage usage, IndexTables(inputs));
  Matcher matcher(checkpoint, usage, options);
  for (uint32_t r = 0; r < inputs.plans.size(); ++r) {
    for (uint32_t table : usage.tables_of_rank[r]) matcher.MatchTable(table, first_rank + r);
  }
  SK_RETURN_IF_ERROR(matcher.Verdict());

  std::vector<std::vector<std::vector<bool>>> shared_by_table;
  shared_by_table.reserve(usage.tables.size());
  for (const TableUsage::Table& table : usage.tables) shared_by_table.push_back(FindShared(table));
  std::vector<size_t> users_done(usage.tables.size());
  const std::string summary = PackSummary(checkpoint, matcher);
  std::optional<ReadSharer> sharer;
  if (ReadSharer::MayHelp(checkpoint, inputs, sharing)) {
    sharer.emplace(checkpoint, inputs, sharing, CountWantedRows(checkpoint, usage, matcher));
  }
  std::vector<std::string> plans;
  size_t total_bytes = 0;
  v1::LoadPlan plan;
  for (uint32_t r = 0; r < inputs.plans.size(); ++r) {
    const uint32_t rank = first_rank + r;
    plan.Clear();
    plan.set_summary(summary);
    PlanBuilder builder(checkpoint, rank, plan, charge, sharer ? &*sharer : nullptr);
    for (uint32_t p = 0; p < inputs.plans[r]->message.parts.size(); ++p) {
      const LocalPlan::Part& part = inputs.plans[r]->message.parts[p];
      const uint32_t table = usage.tables_of_rank[r][p];
      const std::vector<bool>& shared = shared_by_table[table][users_done[table]++];
      const Matcher::Match& match = matcher.MatchTable(table, rank);
      plan.add_bindings(match.packed_binding);
      plan.set_new_rank_rows(plan.new_rank_rows() + match.new_rank_rows);
      for (const Matcher::Match::Source& source : match.sources) {
        SK_ASSIGN_OR_RETURN(const std::vector<Box> wanted,
                            SlotBoxes(*usage.tables[table].table, source.slot, {rank, &part}));
        SK_RETURN_IF_ERROR(builder.AddSource(p, source, wanted, shared[source.slot]));
      }
    }
    total_bytes += plans.emplace_back(plan.SerializeAsString()).size();
    SK_RETURN_IF_ERROR(CheckLimit(total_bytes, kMaxPlanBytes, "bytes of finished plans"));
    SK_RETURN_IF_ERROR(charge(plans.back().size()));
  }
  if (!sharer) return plans;
  SK_ASSIGN_OR_RETURN(const std::vector<std::string> additions, sharer->Finish(charge));
  for (size_t r = 0; r < additions.size(); ++r) plans[r] += additions[r];
  return plans;
}

}  // namespace shardkeep
