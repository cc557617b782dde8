#include "common/store/object/object_folder.h"

#include "absl/algorithm/container.h"
#include "common/base/parallel.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/leases.h"
#include "common/store/location.h"
#include "common/store/side_files.h"

namespace shardkeep {
namespace {

using SlotState = ManifestSlot::State;

constexpr int kMaxPinTries = 8;

}  // namespace

std::string ObjectFolder::ShardsPath(const std::string& id) const {
  return JoinPath(path_, ShardsFolderName(id));
}

std::string ObjectFolder::PendingPath(const std::string& id) const {
  return JoinPath(ShardsPath(id), kPendingName);
}

std::string ObjectFolder::MarkPath(const std::string& id) const {
  return JoinPath(path_, AbandonedMarkName(id));
}

absl::StatusOr<bool> ObjectFolder::IsPending(const std::string& id) const {
  return blobs_.Exists(PendingPath(id));
}

absl::StatusOr<PendingCheckpoint> ObjectFolder::Begin(const std::string& id) const {
  PendingCheckpoint save{path_, id};
  SK_ASSIGN_OR_RETURN(save.earlier_ids, ShardIds(blobs_, path_));
  SK_ASSIGN_OR_RETURN(const ObjectInfo pending, objects_.Put(PendingPath(id), "", {}));
  save.begun_at = pending.modified_at;
  const absl::Status checked = checks_.RequireConditionalWrites(PendingPath(id));
  // Without `pending`, the caller's Abort sends no conditional write to this server.
  if (absl::IsUnimplemented(checked)) objects_.Delete(PendingPath(id), {}).IgnoreError();
  SK_RETURN_IF_ERROR(checked);
  return save;
}

absl::StatusOr<std::optional<PendingCheckpoint>> ObjectFolder::Resume(const std::string& id) const {
  SK_ASSIGN_OR_RETURN(const bool is_pending, IsPending(id));
  if (!is_pending) return std::nullopt;
  // The dead process's commit may still be on its way to the server.
  SK_RETURN_IF_ERROR(slot_.Settle().status());
  SK_ASSIGN_OR_RETURN(const bool is_marked, blobs_.Exists(MarkPath(id)));
  if (is_marked) return std::nullopt;
  SK_ASSIGN_OR_RETURN(std::vector<std::string> earlier_ids, ShardIds(blobs_, path_));
  return PendingCheckpoint{path_, id, std::move(earlier_ids)};
}

absl::Status ObjectFolder::CheckCommittable(const v1::Manifest& manifest,
                                            const std::vector<FolderEntry>& listing) const {
  const std::string& id = manifest.commit().id();
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> files, ListOrNothing(blobs_, ShardsPath(id)));
  if (FindEntry(listing, AbandonedMarkName(id)) || !FindEntry(files, kPendingName)) {
    return SaveWasFenced(ShardsPath(id));
  }
  const std::vector<const v1::ShardFile*> missing = UnlistedFiles(manifest, files);
  return missing.empty() ? absl::OkStatus() : ShardFileNotThere(ShardsPath(id), *missing[0]);
}

absl::StatusOr<std::vector<std::string>> ObjectFolder::Commit(const PendingCheckpoint& save,
                                                              const v1::Manifest& manifest) const {
  const std::string bytes = EncodeManifest(manifest);
  SK_RETURN_IF_ERROR(CheckManifestSize(bytes));
  std::vector<std::string> fenced;
  const auto check = [&](const SlotState& state, const std::vector<FolderEntry>& listing) {
    SK_RETURN_IF_ERROR(CheckCommittable(manifest, listing));
    if (state.has_manifest() && FindEntry(listing, kPinName)) return HoldsPinnedCheckpoint();
    // Their marks are enough to fence the earlier saves, because the commit changes the slot.
    for (const std::string& other : save.earlier_ids) {
      if (other == save.id || absl::c_linear_search(fenced, other)) continue;
      SK_ASSIGN_OR_RETURN(const bool marked, MarkIfPending(other));
      if (marked) fenced.push_back(other);
    }
    // A frozen coordinator must not commit the replaced save a second time.
    const std::string& replaced = manifest.commit().replaced_id();
    if (replaced.empty() || absl::c_linear_search(save.earlier_ids, replaced)) {
      return absl::OkStatus();
    }
    return MarkIfPending(replaced).status();
  };
  const auto [status, was_sent] = slot_.Write(bytes, save.earlier_ids.empty(), check);
  if (status.ok()) {
    objects_.Delete(PendingPath(save.id), {}).IgnoreError();
    return fenced;
  }
  if (!was_sent) return status;
  // Make sure that the write cannot arrive any more, and then look at whether it has.
  if (!Fence(save.id).ok()) return absl::UnknownError(status.message());
  const absl::StatusOr<std::optional<v1::Manifest>> current = CurrentManifest(blobs_, path_);
  if (!current.ok()) return absl::UnknownError(status.message());
  if (!*current || (*current)->commit().id() != save.id) return status;
  Confirm(save.id).IgnoreError();
  return fenced;
}

absl::Status ObjectFolder::Confirm(const std::string& id) const {
  // Every write is durable already. The two markers do no harm if they stay.
  if (blobs_.RemoveFile(PendingPath(id)).ok()) blobs_.RemoveFile(MarkPath(id)).IgnoreError();
  return absl::OkStatus();
}

absl::StatusOr<bool> ObjectFolder::MarkIfPending(const std::string& id) const {
  SK_ASSIGN_OR_RETURN(const bool is_pending, IsPending(id));
  if (is_pending) SK_RETURN_IF_ERROR(objects_.Put(MarkPath(id), "", {}).status());
  return is_pending;
}

absl::Status ObjectFolder::Fence(const std::string& id) const {
  // `pending` is deleted only after a commit or after a fence.
  SK_ASSIGN_OR_RETURN(const bool marked, MarkIfPending(id));
  return marked ? slot_.Settle().status() : absl::OkStatus();
}

absl::Status ObjectFolder::AbortUploads(const std::string& id) const {
  SK_ASSIGN_OR_RETURN(const std::vector<Upload> uploads, objects_.ListUploads(ShardsPath(id)));
  return ParallelFor(objects_.parallel_requests(), uploads.size(),
                     [&](size_t i) { return objects_.AbortUpload(uploads[i]); });
}

absl::Status ObjectFolder::CleanUp(const std::string& id) const {
  SK_ASSIGN_OR_RETURN(const bool marked, MarkIfPending(id));
  if (marked) SK_RETURN_IF_ERROR(slot_.Settle().status());
  SK_ASSIGN_OR_RETURN(const std::optional<v1::Manifest> current, CurrentManifest(blobs_, path_));
  if (marked) SK_RETURN_IF_ERROR(objects_.Delete(PendingPath(id), {}));
  if (!current || current->commit().id() != id) {
    // A role that may not list uploads must still be able to remove checkpoints. `gc` reports it.
    if (const absl::Status status = AbortUploads(id); !absl::IsPermissionDenied(status)) {
      SK_RETURN_IF_ERROR(status);
    }
    SK_ASSIGN_OR_RETURN(std::vector<FolderEntry> files, ListOrNothing(blobs_, ShardsPath(id)));
    std::erase_if(files, [](const FolderEntry& file) { return !BelongsInShardsFolder(file.name); });
    SK_RETURN_IF_ERROR(ParallelFor(objects_.parallel_requests(), files.size(), [&](size_t i) {
      return objects_.Delete(JoinPath(ShardsPath(id), files[i].name), {});
    }));
  }
  const absl::Status unmarked = blobs_.RemoveFile(MarkPath(id));
  return absl::IsNotFound(unmarked) ? absl::OkStatus() : unmarked;
}

absl::Status ObjectFolder::Abort(const std::string& id) const {
  SK_RETURN_IF_ERROR(CleanUp(id));
  Tidy().IgnoreError();
  return absl::OkStatus();
}

absl::Status ObjectFolder::Pin() const {
  SK_ASSIGN_OR_RETURN(SlotState before, slot_.Read());
  // A pin that was put in place while one checkpoint stayed there throughout cannot have been
  // taken for a stale pin by Tidy.
  for (int i = 0; i < kMaxPinTries && before.has_manifest(); ++i) {
    SK_RETURN_IF_ERROR(objects_.Put(JoinPath(path_, kPinName), RandomId(), {}).status());
    SK_ASSIGN_OR_RETURN(SlotState after, slot_.Settle());
    if (after.start == before.start) return absl::OkStatus();
    before = std::move(after);
    if (!before.has_manifest()) Tidy().IgnoreError();
  }
  if (before.has_manifest()) return absl::AbortedError(Printable(path_) + " keeps being replaced");
  return absl::NotFoundError(Printable(path_) + " holds no committed checkpoint");
}

absl::Status ObjectFolder::Remove(const std::string& id,
                                  const std::vector<std::string>& shard_ids) const {
  SideFileList side_files;
  const auto check = [&](const SlotState& state, const std::vector<FolderEntry>& listing) {
    if (!state.has_manifest()) return id.empty() ? absl::OkStatus() : RemovalWasOvertaken();
    if (FindEntry(listing, kPinName)) return absl::AbortedError("it has been pinned");
    if (!LiveLeases(blobs_, path_, listing, ExpiredLeases::kRemove).empty()) {
      return absl::AbortedError("a reader holds a lease on it");
    }
    const absl::StatusOr<v1::Manifest> manifest = ReadManifest(blobs_, path_);
    if (absl::IsNotFound(manifest.status())) return RemovalWasOvertaken();
    if (!absl::IsDataLoss(manifest.status())) SK_RETURN_IF_ERROR(manifest.status());
    if ((manifest.ok() ? manifest->commit().id() : "") != id) return RemovalWasOvertaken();
    if (!manifest.ok()) return absl::OkStatus();
    side_files = manifest->side_files();
    // A frozen coordinator must not commit this save a second time, over the tombstone.
    return MarkIfPending(id).status();
  };
  const std::string tombstone = NewTombstone();
  const auto [status, was_sent] = slot_.Write(tombstone, /*likely_absent=*/false, check);
  if (!status.ok() && was_sent) {
    SK_ASSIGN_OR_RETURN(const SlotState now, slot_.Settle());
    if (now.has_manifest()) return status;
  } else {
    SK_RETURN_IF_ERROR(status);
  }
  // The copies go first, because nothing else records their names now.
  SK_RETURN_IF_ERROR(RemoveSideFileCopies(blobs_, path_, side_files));
  for (const std::string& one : shard_ids) SK_RETURN_IF_ERROR(CleanUp(one));
  return Tidy();
}

absl::Status ObjectFolder::Tidy() const {
  SK_ASSIGN_OR_RETURN(std::vector<FolderEntry> listing, ListOrNothing(blobs_, path_));
  if (absl::c_any_of(listing, [](const FolderEntry& entry) { return IsClaimName(entry.name); })) {
    SK_RETURN_IF_ERROR(slot_.Settle().status());
    SK_ASSIGN_OR_RETURN(listing, ListOrNothing(blobs_, path_));
  }
  LiveLeases(blobs_, path_, listing, ExpiredLeases::kRemove);
  bool has_shards = false;
  for (const FolderEntry& entry : listing) {
    has_shards |= ShardsFolderId(entry.name).has_value();
    if (const std::optional<std::string> id = AbandonedMarkId(entry.name)) {
      SK_RETURN_IF_ERROR(CleanUp(*id));
    }
    const std::optional<std::string> scored = ScoreFileId(entry.name);
    if (scored && !FindEntry(listing, ShardsFolderName(*scored))) {
      SK_RETURN_IF_ERROR(objects_.Delete(JoinPath(path_, entry.name), {}));
    }
  }
  SK_ASSIGN_OR_RETURN(const SlotState state, slot_.Read());
  if (state.has_manifest()) {
    const absl::StatusOr<v1::Commit> commit = PeekCommit(blobs_, path_);
    return commit.ok() ? Confirm(commit->id()) : absl::OkStatus();
  }
  if (const FolderEntry* pin = FindEntry(listing, kPinName); pin != nullptr && pin->info) {
    SK_RETURN_IF_ERROR(slot_.DeleteIfUnchanged(kPinName, pin->info->version));
  }
  // While shards are left, the tombstone tells them from a checkpoint that has lost its manifest.
  const FolderEntry* slot = FindEntry(listing, kManifestName);
  if (has_shards || slot == nullptr || !state.is_tombstone()) return absl::OkStatus();
  // A tombstone that is newer than the listing may have shards that the listing lacks.
  if (!slot->info || slot->info->version != state.version) return absl::OkStatus();
  return slot_.DeleteIfUnchanged(kManifestName, state.version);
}

}  // namespace shardkeep
