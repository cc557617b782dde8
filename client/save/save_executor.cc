#include "client/save/save_executor.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "client/io/shard_writer.h"
#include "client/save/replica_hasher.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/leaf.h"
#include "common/format/names.h"
#include "common/geometry/box.h"
#include "common/geometry/box_index.h"
#include "common/plan/binding.h"
#include "common/store/location.h"
#include "common/store/retry.h"

namespace shardkeep {
namespace {

absl::Status AwaitFolder(BlobStore& blobs, const std::string& folder, const Progress& progress) {
  absl::Status status = LookPastCaches(blobs, folder, kSavePatience, [&] {
    const absl::Status found = blobs.KindOf(folder).status();
    return !found.ok() && progress.cancelled ? absl::CancelledError("the attempt has failed")
                                             : found;
  });
  if (!absl::IsNotFound(status)) return status;
  return absl::FailedPreconditionError(
      absl::StrCat("this host cannot see ", Printable(folder),
                   ", which the coordinator has made: the folder is not shared between them"));
}

using BoundParts = std::vector<std::vector<BoundRow>>;

struct Member {
  const FlatState::Part* part;
  int row;
  BoundRow bound;
};

// Returns, for each group, the rows that are its entries, in file order.
absl::flat_hash_map<uint32_t, std::vector<Member>> GroupRows(const FlatState& state,
                                                             const BoundParts& bound) {
  absl::flat_hash_map<uint32_t, std::vector<Member>> groups;
  for (size_t p = 0; p < state.parts.size(); ++p) {
    for (int row = 0; row < std::ssize(bound[p]); ++row) {
      if (const auto group = bound[p][row].group)
        groups[*group].push_back({&state.parts[p], row, bound[p][row]});
    }
  }
  for (auto& [group, members] : groups) {
    std::sort(members.begin(), members.end(),
              [](const Member& a, const Member& b) { return a.bound.position < b.bound.position; });
  }
  return groups;
}

struct Arrangement {
  std::vector<FileContents> files;
  // For each file and each tensor in it, the checkpoint's entry that the tensor belongs to.
  std::vector<std::vector<NonFiniteEntry>> entries;
};

absl::Status AddMember(const Member& member, const v1::Boxes& written, uint32_t rank,
                       Arrangement& arrangement) {
  auto& [files, entries] = arrangement;
  const v1::Table::Row& row = member.part->table.rows(member.row);
  const v1::Table::Slot& slot = member.part->table.slots(static_cast<int>(row.slot()));
  const FlatState::Row& data = member.part->rows[member.row];
  const std::vector<Box>& held = member.part->boxes[row.slot()];
  SK_ASSIGN_OR_RETURN(const std::vector<Box> boxes, DecodeBoxes(written, ToDims(slot.shape())));
  std::string name =
      member.bound.escaped_name.empty() ? FlatKey(row.leaf()) : member.bound.escaped_name;
  if (IsPerRank(row.leaf())) name = PerRankEntryName(name, rank);
  files.resize(std::max(files.size(), boxes.size()));
  entries.resize(files.size());
  std::optional<BoxIndex> index_of_held;
  for (size_t index = 0; index < boxes.size(); ++index) {
    const Box& box = boxes[index];
    size_t whole = std::lower_bound(held.begin(), held.end(), box) - held.begin();
    if (whole == held.size() || held[whole] != box) {  // It is part of a held box.
      if (!index_of_held) index_of_held.emplace(held);
      index_of_held->Search(box, [&](uint32_t found) { whole = found; });
      if (whole == held.size() || Intersect(held[whole], box) != box) return PlanMisfit();
    }
    if (slot.kind() == v1::LEAF_KIND_VALUE) {
      files[index].values.emplace_back(data.value);
    } else {
      files[index].entries.push_back({name, *DTypeFromName(slot.dtype()), box});
      files[index].views.push_back(data.views[whole].Slice(RelativeTo(box, held[whole])));
      entries[index].push_back({*member.bound.group, member.bound.position});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Arrangement> ArrangeFiles(const FlatState& state, const v1::SavePlan& plan,
                                         const BoundParts& bound, uint32_t rank) {
  auto groups = GroupRows(state, bound);
  Arrangement arrangement;
  for (const v1::SavePlan::Write& write : plan.writes()) {
    uint32_t position = 0;
    for (const Member& member : groups[write.group()]) {
      if (member.bound.position != position++) return PlanMisfit();
      SK_RETURN_IF_ERROR(AddMember(member, write.boxes(), rank, arrangement));
    }
  }
  return arrangement;
}

}  // namespace

absl::StatusOr<Written> ExecuteSave(Pipeline& pipeline, BlobStore& blobs, const std::string& path,
                                    const std::string& id, uint32_t rank, const FlatState& state,
                                    const std::string& finished_plan, bool strict_replicas,
                                    Progress& progress) {
  v1::SavePlan plan;
  if (!plan.ParseFromString(finished_plan) || plan.bindings_size() != std::ssize(state.parts))
    return PlanMisfit();
  BoundParts bound;
  for (int p = 0; p < plan.bindings_size(); ++p) {
    SK_ASSIGN_OR_RETURN(bound.emplace_back(),
                        UnpackBinding(plan.bindings(p), state.parts[p].rows.size()));
  }
  const std::string folder = JoinPath(path, ShardsFolderName(id));
  // Even a rank that has nothing to write checks the folder, because it could not later load what
  // it cannot see.
  SK_RETURN_IF_ERROR(AwaitFolder(blobs, folder, progress));
  Written written;
  // Seeding with the id makes each save sample different blocks, and all ranks of one save the same
  // blocks.
  const std::optional<uint64_t> seed = strict_replicas ? std::nullopt : std::optional(Hash64(id));
  SK_ASSIGN_OR_RETURN(written.replicas, HashReplicas(pipeline, state, plan, bound, seed, progress));
  // The number of files that an earlier try may have created.
  uint32_t begun_files = 0;
  SK_RETURN_IF_ERROR(RepeatWrite([&] {
    for (uint32_t index = 0; index < begun_files; ++index) {
      const absl::Status removed = blobs.RemoveFile(JoinPath(folder, ShardFileName(rank, index)));
      if (!absl::IsNotFound(removed)) SK_RETURN_IF_ERROR(removed);
    }
    SK_ASSIGN_OR_RETURN(Arrangement arranged, ArrangeFiles(state, plan, bound, rank));
    begun_files = arranged.files.size();
    SK_ASSIGN_OR_RETURN(
        std::vector<WrittenFile> files,
        WriteShardFiles(pipeline, blobs, folder, id, rank, std::move(arranged.files), progress));
    for (size_t f = 0; f < files.size(); ++f) {
      written.files.push_back(std::move(files[f].record));
      for (size_t e = 0; e < files[f].non_finite.size(); ++e) {
        if (!files[f].non_finite[e].any()) continue;
        written.non_finite.emplace_back(arranged.entries[f][e]).counts = files[f].non_finite[e];
      }
    }
    return absl::OkStatus();
  }));
  return written;
}

}  // namespace shardkeep
