// The part of CheckpointFolder that removes a checkpoint, or keeps it from being removed.
#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/time/clock.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/leases.h"
#include "common/store/location.h"
#include "common/store/posix/checkpoint_folder.h"
#include "common/store/side_files.h"

namespace shardkeep {
namespace {

// A commit renames its draft manifest moments after writing it, so a draft of this age is dead.
constexpr absl::Duration kDraftLifetime = absl::Hours(1);

bool IsRemoval(const FolderEntry& entry) {
  return entry.kind == FileKind::kFolder && IsRemovalFolderName(entry.name);
}

bool IsMark(const FolderEntry& entry) {
  return entry.kind == FileKind::kFile && AbandonedMarkId(entry.name);
}

bool IsDraft(const FolderEntry& entry) {
  return entry.kind == FileKind::kFile && IsDraftName(entry.name);
}

// Returns true for the files that readers write: leases and scores.
bool IsLeaseOrScore(const FolderEntry& entry) {
  return entry.kind == FileKind::kFile && (ParseLeaseName(entry.name) || ScoreFileId(entry.name));
}

}  // namespace

absl::StatusOr<std::vector<std::string>> CheckpointFolder::FenceRemovals() const {
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, files_->List(path_));
  std::vector<std::string> past;
  for (const FolderEntry& entry : listing) {
    if (!IsRemoval(entry)) continue;
    SK_ASSIGN_OR_RETURN(const bool gone, RemoveIfEmpty(JoinPath(path_, entry.name)));
    if (!gone) past.push_back(JoinPath(path_, entry.name));
  }
  return past;
}

absl::Status CheckpointFolder::Sync() const {
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, files_->List(path_));
  for (const FolderEntry& entry : listing) {
    const std::string removal = JoinPath(path_, entry.name);
    if (!IsRemoval(entry) || !files_->KindOf(JoinPath(removal, kManifestName)).ok()) continue;
    const absl::Status synced = files_->SyncFolder(removal);
    if (!absl::IsNotFound(synced)) SK_RETURN_IF_ERROR(synced);
  }
  return files_->SyncFolder(path_);
}

absl::Status CheckpointFolder::CheckNoCommit() const {
  SK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, ShardIds(*files_, path_));
  for (const std::string& id : ids) {
    const absl::StatusOr<FileInfo> draft = files_->Stat(JoinPath(PendingPath(id), kManifestName));
    if (absl::IsNotFound(draft.status())) continue;
    SK_RETURN_IF_ERROR(draft.status());
    if (absl::Now() - draft->changed_at > kDraftLifetime) {
      SK_RETURN_IF_ERROR(Abort(id));
      continue;
    }
    return absl::AbortedError(absl::StrCat("a save is being committed over ", Printable(path_),
                                           "; try again, or `shardkeep gc` it if it has died"));
  }
  return absl::OkStatus();
}

absl::Status CheckpointFolder::FencePins() const {
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, files_->List(path_));
  for (const FolderEntry& entry : listing) {
    if (!IsDraft(entry)) continue;
    const absl::Status removed = files_->RemoveFile(JoinPath(path_, entry.name));
    if (!absl::IsNotFound(removed)) SK_RETURN_IF_ERROR(removed);
  }
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Pin() const {
  const std::string pin = JoinPath(path_, kPinName);
  const std::string draft = DraftName(pin, RandomId());
  const auto place = [&] {
    SK_RETURN_IF_ERROR(files_->CreateFile(draft, 0, Readers::kAll).status());
    SK_RETURN_IF_ERROR(CheckNoCommit());
    SK_RETURN_IF_ERROR(FenceRemovals().status());
    if (!HasMetadata(*files_, path_))
      return absl::NotFoundError(Printable(path_) + " holds no committed checkpoint");
    // The manifest may not be durable yet, and a power loss must not keep the pin and lose the
    // manifest.
    SK_RETURN_IF_ERROR(Sync());
    absl::Status placed = files_->Rename(draft, pin);
    if (!absl::IsNotFound(placed)) return placed;
    return absl::AbortedError(Printable(path_) + " is being replaced or removed; try again");
  };
  absl::Status status =
      files_->KindOf(pin).ok() && HasMetadata(*files_, path_) ? absl::OkStatus() : place();
  if (status.ok()) return Sync();
  files_->RemoveFile(draft).IgnoreError();
  return status;
}

absl::Status CheckpointFolder::Unpin() const {
  const absl::Status removed = files_->RemoveFile(JoinPath(path_, kPinName));
  if (absl::IsNotFound(removed)) return absl::OkStatus();
  return removed.ok() ? Sync() : removed;
}

absl::Status CheckpointFolder::ConfirmLease() const {
  SK_RETURN_IF_ERROR(FenceRemovals().status());
  return files_->KindOf(JoinPath(path_, kManifestName)).status();
}

void CheckpointFolder::ClearScores(const std::string& id) const {
  for (const FolderEntry& entry : files_->List(path_).value_or(std::vector<FolderEntry>())) {
    if (entry.kind != FileKind::kFile || ScoreFileId(entry.name) != id) continue;
    files_->RemoveFile(JoinPath(path_, entry.name)).IgnoreError();
  }
}

absl::Status CheckpointFolder::CheckReplaceable() const {
  for (const absl::string_view name : {kPinName, kManifestName}) {
    absl::Status found = files_->KindOf(JoinPath(path_, name)).status();
    if (absl::IsNotFound(found) || absl::IsFailedPrecondition(found)) return absl::OkStatus();
    SK_RETURN_IF_ERROR(found);
  }
  return HoldsPinnedCheckpoint();
}

absl::StatusOr<bool> CheckpointFolder::CheckRemovable(const std::string& id) const {
  SK_RETURN_IF_ERROR(FencePins());
  absl::Status pin = files_->KindOf(JoinPath(path_, kPinName)).status();
  if (pin.ok()) return absl::AbortedError("it has been pinned");
  if (!absl::IsNotFound(pin)) return pin;
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, files_->List(path_));
  if (!LiveLeases(*files_, path_, listing, ExpiredLeases::kRemove).empty() &&
      HasMetadata(*files_, path_)) {
    return absl::AbortedError("a reader holds a lease on it");
  }
  // Check for commits before reading the manifest, so that a concurrent commit is seen either as a
  // draft or as the new manifest.
  const absl::Status no_commit = CheckNoCommit();
  const absl::StatusOr<v1::Manifest> manifest = ReadManifest(*files_, path_);
  const bool absent = absl::IsNotFound(manifest.status());
  if (!absent && !absl::IsDataLoss(manifest.status())) SK_RETURN_IF_ERROR(manifest.status());
  if ((manifest.ok() ? manifest->commit().id() : "") != id) return RemovalWasOvertaken();
  if (!absent) SK_RETURN_IF_ERROR(no_commit);
  return !absent;
}

absl::Status CheckpointFolder::MoveManifest(const std::string& id,
                                            const std::string& removal) const {
  SK_RETURN_IF_ERROR(Sync());
  SK_ASSIGN_OR_RETURN(const bool has_manifest, CheckRemovable(id));
  if (!has_manifest) return absl::OkStatus();
  SK_RETURN_IF_ERROR(
      files_->Rename(JoinPath(path_, kManifestName), JoinPath(removal, kManifestName)));
  // A commit may have removed the removal folder since the rename.
  const absl::Status synced = files_->SyncFolder(removal);
  return absl::IsNotFound(synced) ? absl::OkStatus() : synced;
}

absl::Status CheckpointFolder::Remove(const std::string& id,
                                      const std::vector<std::string>& shards) const {
  const std::string removal = JoinPath(path_, RemovalFolderName(RandomId()));
  absl::Status status = files_->MakeFolder(removal);
  if (absl::IsResourceExhausted(status)) {
    // The disk is full, so remove the shards first. That is safe without a removal folder because,
    // unlike the manifest, the shards have their id in their path.
    for (const std::string& one : shards) {
      SK_RETURN_IF_ERROR(Fence(one));
      SK_RETURN_IF_ERROR(CheckRemovable(id).status());
      SK_RETURN_IF_ERROR(ClearShards(one));
    }
    status = files_->MakeFolder(removal);
  }
  if (status.ok()) status = MoveManifest(id, removal);
  if (!status.ok()) {
    files_->RemoveFolder(removal).IgnoreError();
    return absl::IsNotFound(status) ? RemovalWasOvertaken() : status;
  }
  for (const std::string& one : shards) SK_RETURN_IF_ERROR(Abort(one));
  return RemoveIfSpent();
}

bool CheckpointFolder::IsPartlyRemoved() const {
  const auto listing = files_->List(path_).value_or(std::vector<FolderEntry>());
  const auto is_manifest = [](const FolderEntry& entry) { return entry.name == kManifestName; };
  const auto has_manifest = [&](const FolderEntry& entry) {
    return IsRemoval(entry) &&
           files_->KindOf(JoinPath(JoinPath(path_, entry.name), kManifestName)).ok();
  };
  return std::none_of(listing.begin(), listing.end(), is_manifest) &&
         std::any_of(listing.begin(), listing.end(), has_manifest);
}

bool CheckpointFolder::IsSpent() const {
  const absl::StatusOr<std::vector<FolderEntry>> listing = files_->List(path_);
  // A removal that was interrupted after its shards may have left copies of side files.
  if (listing.ok() && absl::c_any_of(*listing, IsRemoval) && IsPartlyRemoved()) {
    return absl::c_none_of(
        *listing, [](const FolderEntry& entry) { return ShardsFolderId(entry.name).has_value(); });
  }
  const auto is_ours = [](const FolderEntry& entry) {
    return IsRemoval(entry) || IsMark(entry) || IsDraft(entry) || IsLeaseOrScore(entry);
  };
  return listing.ok() && std::all_of(listing->begin(), listing->end(), is_ours);
}

absl::Status CheckpointFolder::ClearRemoval(const std::string& removal) const {
  // Most checkpoints have no side files, and their manifests need not be parsed again.
  const auto may_be_a_copy = [](const FolderEntry& entry) {
    return entry.kind == FileKind::kFile && !entry.name.starts_with('.');
  };
  const absl::StatusOr<std::vector<FolderEntry>> listing = files_->List(path_);
  if (listing.ok() && absl::c_none_of(*listing, may_be_a_copy)) return ClearManifestFolder(removal);
  const absl::StatusOr<v1::Manifest> removed = ReadManifest(*files_, removal);
  if (absl::IsUnavailable(removed.status())) return removed.status();
  if (removed.ok()) SK_RETURN_IF_ERROR(RemoveSideFileCopies(*files_, path_, removed->side_files()));
  return ClearManifestFolder(removal);
}

absl::Status CheckpointFolder::Tidy() const {
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, files_->List(path_));
  const auto lists = [&](const std::string& name) {
    return std::any_of(listing.begin(), listing.end(), [&](auto& e) { return e.name == name; });
  };
  const bool has_shards = std::any_of(listing.begin(), listing.end(), [](const FolderEntry& entry) {
    return ShardsFolderId(entry.name).has_value();
  });
  if (std::any_of(listing.begin(), listing.end(), IsDraft)) SK_RETURN_IF_ERROR(FencePins());
  LiveLeases(*files_, path_, listing, ExpiredLeases::kRemove);
  std::vector<std::string> removals;
  std::vector<std::string> marks;
  for (const FolderEntry& entry : listing) {
    const std::optional<std::string> scored = ScoreFileId(entry.name);
    if (IsLeaseOrScore(entry) && (scored ? !lists(ShardsFolderName(*scored)) : !has_shards)) {
      files_->RemoveFile(JoinPath(path_, entry.name)).IgnoreError();
    }
    if (IsRemoval(entry) && !has_shards) removals.push_back(JoinPath(path_, entry.name));
    if (IsMark(entry) && !lists(ShardsFolderName(*AbandonedMarkId(entry.name)))) {
      marks.push_back(JoinPath(path_, entry.name));
    }
  }
  if (lists(std::string(kManifestName))) {
    // If a manifest is in place after these removals have moved theirs, it belongs to a later
    // commit.
    SK_ASSIGN_OR_RETURN(removals, FenceRemovals());
    SK_ASSIGN_OR_RETURN(const std::optional<v1::Manifest> current, CurrentManifest(*files_, path_));
    if (!current) return absl::OkStatus();
    const std::string& id = current->commit().id();
    if (IsPending(id) || IsAbandoned(id)) SK_RETURN_IF_ERROR(Confirm(id));
  }
  // The marks and removal folders explain shards that have been removed. Sync first, so that a
  // power loss cannot bring those shards back without their explanation.
  if (!removals.empty() || !marks.empty()) SK_RETURN_IF_ERROR(Sync());
  for (const std::string& mark : marks) files_->RemoveFile(mark).IgnoreError();
  for (const std::string& removal : removals) SK_RETURN_IF_ERROR(ClearRemoval(removal));
  return absl::OkStatus();
}

absl::Status CheckpointFolder::RemoveIfSpent() const {
  const absl::Status tidied = Tidy();
  if (!absl::IsNotFound(tidied)) SK_RETURN_IF_ERROR(tidied);
  return path_ == root_ ? absl::OkStatus() : RemoveIfEmpty(path_).status();
}

}  // namespace shardkeep
