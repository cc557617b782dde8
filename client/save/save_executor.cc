#include "client/save/save_executor.h"

#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "client/io/shard_writer.h"
#include "client/save/file_reuse.h"
#include "client/save/replica_hasher.h"
#include "client/save/shards_folder.h"
#include "common/base/status.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/file_map.h"
#include "common/format/leaf.h"
#include "common/format/names.h"
#include "common/geometry/box.h"
#include "common/geometry/box_index.h"
#include "common/plan/binding.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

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

absl::Status AddMember(const Member& member, const v1::SavePlan::Write& write, uint32_t file_sets,
                       uint32_t rank, Arrangement& arrangement) {
  auto& [files, entries] = arrangement;
  const v1::Table::Row& row = member.part->table.rows(member.row);
  const v1::Table::Slot& slot = member.part->table.slots(static_cast<int>(row.slot()));
  const FlatState::Row& data = member.part->rows[member.row];
  const std::vector<Box>& held = member.part->boxes[row.slot()];
  SK_ASSIGN_OR_RETURN(const std::vector<Box> boxes,
                      DecodeBoxes(write.boxes(), ToDims(slot.shape())));
  std::string name =
      member.bound.escaped_name.empty() ? FlatKey(row.leaf()) : member.bound.escaped_name;
  if (IsPerRank(row.leaf())) name = PerRankEntryName(name, rank);
  std::optional<BoxIndex> index_of_held;
  for (uint32_t n = 0; n < boxes.size(); ++n) {
    const Box& box = boxes[n];
    const size_t index = FileIndex(n, file_sets, write.file_set());
    files.resize(std::max(files.size(), index + 1));
    entries.resize(files.size());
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
    if (std::max(plan.file_sets(), write.file_set() + 1) > kSteadyFileSet + 1) return PlanMisfit();
    uint32_t position = 0;
    for (const Member& member : groups[write.group()]) {
      if (member.bound.position != position++) return PlanMisfit();
      SK_RETURN_IF_ERROR(AddMember(member, write, plan.file_sets(), rank, arrangement));
    }
  }
  return arrangement;
}

// Adds one file's tensors to the report.
void ReportChanges(const std::vector<NonFiniteEntry>& tensors,
                   const std::vector<bool>& is_unchanged, v1::ChangeReport& report) {
  v1::ChangeReport::Group* group = nullptr;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].position == 0) {
      group = report.add_groups();
      group->set_group(tensors[i].group);
      group->add_runs(0);
    }
    if (is_unchanged[i] != (group->runs_size() % 2 == 1)) group->add_runs(0);
    ++*group->mutable_runs()->rbegin();
  }
}

// Compares a file's tensors with the rank's last save of them, and remembers them in `next`.
void Compare(const SavedFile& file, const std::vector<NonFiniteEntry>& tensors,
             const SaveMemory& memory, SaveMemory::Signatures& next, v1::ChangeReport& report) {
  const bool is_reused = !file.record.origin().empty();
  std::vector<bool> is_unchanged(tensors.size(), is_reused);
  bool knows_any = is_reused;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const uint64_t key = file.image->key(i);
    const SaveMemory::Signatures& earlier =
        memory.last.contains(key) ? memory.last : memory.before_last;
    const auto known = earlier.find(key);
    if (!is_reused) next[key] = file.signatures[i];
    if (known == earlier.end()) continue;
    knows_any = true;
    if (is_reused) next.insert(*known);
    is_unchanged[i] = is_reused || known->second.IsLike(file.signatures[i]);
  }
  if (knows_any) ReportChanges(tensors, is_unchanged, report);
}

absl::Status SampleFiles(Pipeline& pipeline, const std::vector<SavedFile*>& files,
                         Progress& progress) {
  auto next = files.begin();
  return pipeline.Run(progress, [&]() -> Pipeline::Task {
    if (next == files.end()) return nullptr;
    return [file = *next++](Lane& lane) {
      SK_ASSIGN_OR_RETURN(const uint64_t sample, file->image->Sample(lane));
      file->record.set_sample(sample);
      return absl::OkStatus();
    };
  });
}

absl::Status WriteUnlessReused(Pipeline& pipeline, BlobStore& blobs, const std::string& folder,
                               const std::string& id, std::vector<SavedFile*> files,
                               Progress& progress) {
  std::erase_if(files, [](const SavedFile* file) { return !file->record.origin().empty(); });
  std::vector<const v1::ShardFile*> records;
  records.reserve(files.size());
  for (const SavedFile* file : files) records.push_back(&file->record);
  return WriteIntoFolder(blobs, folder, records, [&](CreateShardFile create) {
    return WriteShardFiles(pipeline, create, id, files, progress);
  });
}

}  // namespace

absl::StatusOr<Written> ExecuteSave(Pipeline& pipeline, BlobStore& blobs, const FlatState& state,
                                    const SaveJob& job, Progress& progress) {
  v1::ReuseOffer offer;
  if (!offer.ParseFromString(job.reuse_offer)) return PlanMisfit();
  const std::string folder = JoinPath(job.path, ShardsFolderName(job.id));
  // Even a rank that has nothing to write checks the folder, because it could not later load what
  // it cannot see.
  SK_RETURN_IF_ERROR(AwaitFolder(blobs, folder, progress));
  bool found_damage = false;
  const auto store = [&](const std::vector<SavedFile*>& files) {
    if (job.memory != nullptr) {
      SK_RETURN_IF_ERROR(SampleFiles(pipeline, files, progress));
      SK_ASSIGN_OR_RETURN(found_damage,
                          ReuseFiles(pipeline, blobs, offer, folder, files, progress));
    }
    return WriteUnlessReused(pipeline, blobs, folder, job.id, files, progress);
  };
  SK_ASSIGN_OR_RETURN(Written written, ExecuteSave(pipeline, store, state, job, progress));
  written.changes.set_found_damage(found_damage);
  return written;
}

absl::StatusOr<Written> ExecuteSave(Pipeline& pipeline, StoreFiles store, const FlatState& state,
                                    const SaveJob& job, Progress& progress) {
  v1::SavePlan plan;
  if (!plan.ParseFromString(job.finished_plan) || plan.bindings_size() != std::ssize(state.parts))
    return PlanMisfit();
  BoundParts bound;
  for (int p = 0; p < plan.bindings_size(); ++p) {
    SK_ASSIGN_OR_RETURN(bound.emplace_back(),
                        UnpackBinding(plan.bindings(p), state.parts[p].rows.size()));
  }
  Written written;
  // Seeding with the id makes each save sample different blocks, and all ranks of one save the same
  // blocks.
  const std::optional<uint64_t> seed =
      job.strict_replicas ? std::nullopt : std::optional(Hash64(job.id));
  SK_ASSIGN_OR_RETURN(written.replicas, HashReplicas(pipeline, state, plan, bound, seed, progress));

  SK_ASSIGN_OR_RETURN(Arrangement arranged, ArrangeFiles(state, plan, bound, job.rank));
  std::deque<SavedFile> storage;
  std::vector<SavedFile*> files;
  for (uint32_t index = 0; index < arranged.files.size(); ++index) {
    FileContents& contents = arranged.files[index];
    if (contents.views.empty() && contents.values.empty()) continue;
    SK_ASSIGN_OR_RETURN(auto image, FileImage::Create(job.rank, index, std::move(contents)));
    files.push_back(&storage.emplace_back(std::move(image)));
    files.back()->wants_hash = IsSteadyFile(index, plan.file_sets());
  }
  SK_RETURN_IF_ERROR(store(files));

  SaveMemory::Signatures signatures;
  for (SavedFile* file : files) {
    const std::vector<NonFiniteEntry>& tensors = arranged.entries[file->record.index()];
    for (size_t e = 0; e < tensors.size(); ++e) {
      if (file->non_finite[e].any())
        written.non_finite.emplace_back(tensors[e]).counts = file->non_finite[e];
    }
    if (job.memory != nullptr) Compare(*file, tensors, *job.memory, signatures, written.changes);
    written.files.push_back(std::move(file->record));
  }
  if (job.memory != nullptr)
    job.memory->before_last = std::exchange(job.memory->last, std::move(signatures));
  return written;
}

}  // namespace shardkeep
