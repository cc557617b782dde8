#include "common/run/checkpoint_folder.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/storage/path.h"

namespace shardkeep {
namespace {

// A rank that has not yet heard of a failure may add a file while its folder is being emptied.
constexpr int kRemoveTries = 8;

absl::Status InDoubt(const absl::Status& cause) { return absl::UnknownError(cause.message()); }

}  // namespace

absl::StatusOr<CheckpointFolder> CheckpointFolder::At(RootedStorage& storage,
                                                      const std::string& path) {
  SK_ASSIGN_OR_RETURN(std::string resolved, storage.Resolve(path));
  return CheckpointFolder(storage, std::move(resolved));
}

std::string CheckpointFolder::ShardsPath(const std::string& id) const {
  return JoinPath(path_, ShardsFolderName(id));
}

std::string CheckpointFolder::PendingPath(const std::string& id) const {
  return JoinPath(ShardsPath(id), kPendingName);
}

absl::StatusOr<std::optional<v1::Manifest>> CheckpointFolder::Current() const {
  absl::StatusOr<v1::Manifest> manifest = ReadManifest(*storage_, path_);
  if (manifest.ok()) return *std::move(manifest);
  if (absl::IsNotFound(manifest.status()) || absl::IsFailedPrecondition(manifest.status())) {
    return std::nullopt;
  }
  return manifest.status();
}

bool CheckpointFolder::HasMetadata() const {
  return storage_->KindOf(JoinPath(path_, kManifestName)).ok();
}

absl::StatusOr<std::vector<std::string>> CheckpointFolder::ShardsIds() const {
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, storage_->List(path_));
  std::vector<std::string> ids;
  for (const FolderEntry& entry : listing) {
    const std::optional<std::string> id = ShardsFolderId(entry.name);
    if (id && entry.kind == FileKind::kFolder) ids.push_back(*id);
  }
  return ids;
}

absl::Status CheckpointFolder::MakeFolders(const std::string& path) const {
  absl::Status status = storage_->MakeFolder(path);
  // A root that is gone is not made again: its file system may have been unmounted.
  if (absl::IsNotFound(status) && ParentPath(path) != storage_->RootOf(path_)) {
    SK_RETURN_IF_ERROR(MakeFolders(ParentPath(path)));
    status = storage_->MakeFolder(path);
  }
  return absl::IsAlreadyExists(status) ? absl::OkStatus() : status;
}

absl::Status CheckpointFolder::Begin(const std::string& id) const {
  if (storage_->KindOf(path_).value_or(FileKind::kFolder) != FileKind::kFolder) {
    return absl::FailedPreconditionError(absl::StrCat(Printable(path_), " is not a folder"));
  }
  SK_RETURN_IF_ERROR(MakeFolders(ShardsPath(id)));
  return storage_->MakeFolder(PendingPath(id));
}

bool CheckpointFolder::IsPending(const std::string& id) const {
  return storage_->KindOf(PendingPath(id)).ok();
}

bool CheckpointFolder::IsAbandoned(const std::string& id) const {
  return storage_->KindOf(JoinPath(ShardsPath(id), kAbandonedName)).ok();
}

absl::Status CheckpointFolder::Prepare(const v1::Manifest& manifest) const {
  const std::string& id = manifest.commit().id();
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, storage_->List(ShardsPath(id)));
  if (const auto absent = AbsentFiles(manifest, listing); !absent.empty()) {
    const v1::ShardFile& file = *absent.front();
    return absl::FailedPreconditionError(
        absl::StrCat("rank ", file.rank(), " wrote ", ShardFileName(file.rank(), file.index()),
                     ", but it is not in ", Printable(ShardsPath(id)),
                     ": it was removed, or the folder is not shared"));
  }

  const std::string bytes = EncodeManifest(manifest);
  SK_RETURN_IF_ERROR(CheckLimit(bytes.size(), kMaxManifestBytes, "bytes of manifest"));
  const std::string draft = JoinPath(PendingPath(id), kManifestName);
  // A coordinator that died during this step may have left one.
  storage_->RemoveFile(draft).IgnoreError();
  SK_ASSIGN_OR_RETURN(std::unique_ptr<WritableFile> file,
                      storage_->CreateFile(draft, bytes.size(), Readers::kAll));
  SK_RETURN_IF_ERROR(file->WriteAt(0, bytes));
  SK_RETURN_IF_ERROR(file->Finish());
  // All the way up: an attempt that failed may have made any of these folders and synced none.
  for (std::string folder = ShardsPath(id);; folder = ParentPath(folder)) {
    const absl::Status synced = storage_->SyncFolder(folder);
    // No attempt made a name in a folder that the coordinator may not even open, or above it.
    if (absl::IsPermissionDenied(synced) && !IsWithin(folder, path_)) return absl::OkStatus();
    SK_RETURN_IF_ERROR(synced);
    if (folder == storage_->RootOf(path_)) return absl::OkStatus();
  }
}

absl::Status CheckpointFolder::Commit(const v1::Manifest& manifest) const {
  const std::string& id = manifest.commit().id();
  absl::Status status = Prepare(manifest);
  if (status.ok()) status = CheckReplaceable();
  if (!status.ok()) return status;
  status =
      storage_->Publish(JoinPath(PendingPath(id), kManifestName), JoinPath(path_, kManifestName));
  if (!status.ok()) {
    // A network file system can report a rename as failed that took effect, or still will.
    if (!Fence(id).ok()) return InDoubt(status);
    const absl::StatusOr<std::optional<v1::Manifest>> current = Current();
    if (!current.ok()) return InDoubt(status);
    if (!*current || (*current)->commit().id() != id) return status;
  }
  return Seal(id);
}

absl::Status CheckpointFolder::Seal(const std::string& id) const {
  if (absl::Status status = storage_->SyncFolder(path_); !status.ok()) return InDoubt(status);
  // Neither does harm if it stays.
  RemovePending(id).IgnoreError();
  if (IsAbandoned(id)) storage_->RemoveFile(JoinPath(ShardsPath(id), kAbandonedName)).IgnoreError();
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Clear(const std::string& folder,
                                     bool (*is_ours)(absl::string_view)) const {
  absl::Status status;
  for (int i = 0; i < kRemoveTries; ++i) {
    SK_ASSIGN_OR_RETURN(const std::string resolved, storage_->Resolve(folder));
    if (resolved != folder) {
      return absl::FailedPreconditionError(absl::StrCat(Printable(folder), " is a symbolic link"));
    }
    absl::StatusOr<std::vector<FolderEntry>> listing = storage_->List(folder);
    if (absl::IsNotFound(listing.status())) return absl::OkStatus();
    SK_RETURN_IF_ERROR(listing.status());
    // The marks go last.
    std::stable_partition(listing->begin(), listing->end(),
                          [](const FolderEntry& entry) { return IsShardFileName(entry.name); });
    for (const FolderEntry& entry : *listing) {
      if (entry.kind != FileKind::kFile || !is_ours(entry.name)) continue;
      status = storage_->RemoveFile(JoinPath(folder, entry.name));
      if (!absl::IsNotFound(status)) SK_RETURN_IF_ERROR(status);
    }
    status = storage_->RemoveFolder(folder);
    if (status.ok() || absl::IsNotFound(status)) return absl::OkStatus();
  }
  return status;
}

absl::Status CheckpointFolder::Fence(const std::string& id) const {
  // On a full disk it may fail, and the clean-up is needed all the more.
  if (IsPending(id)) {
    storage_->CreateFile(JoinPath(ShardsPath(id), kAbandonedName), 0, Readers::kAll).IgnoreError();
  }
  return RemovePending(id);
}

absl::Status CheckpointFolder::RemovePending(const std::string& id) const {
  return Clear(PendingPath(id), [](absl::string_view name) { return name == kManifestName; });
}

absl::Status CheckpointFolder::Discard(const std::string& id) const {
  if (!storage_->KindOf(ShardsPath(id)).ok()) return absl::OkStatus();
  SK_RETURN_IF_ERROR(Fence(id));
  SK_ASSIGN_OR_RETURN(const std::optional<v1::Manifest> current, Current());
  if (current && current->commit().id() == id) return absl::OkStatus();
  SK_RETURN_IF_ERROR(storage_->SyncFolder(path_));
  return Clear(ShardsPath(id), [](absl::string_view name) {
    return IsShardFileName(name) || name == kAbandonedName || name == kDamagedName;
  });
}

absl::Status CheckpointFolder::Pin() const {
  const auto pin = storage_->CreateFile(JoinPath(path_, kPinName), 0, Readers::kAll);
  if (!absl::IsAlreadyExists(pin.status())) SK_RETURN_IF_ERROR(pin.status());
  absl::Status status;
  for (const std::string& id : ShardsIds().value_or(std::vector<std::string>())) {
    if (!pin.ok() || !storage_->KindOf(JoinPath(PendingPath(id), kManifestName)).ok()) continue;
    status = absl::AbortedError(absl::StrCat("a save is being committed over ", Printable(path_),
                                             "; try again, or `shardkeep gc` it if it has died"));
  }
  if (!HasMetadata())
    status = absl::NotFoundError(Printable(path_) + " holds no committed checkpoint");
  if (status.ok()) return storage_->SyncFolder(path_);
  if (pin.ok()) Unpin().IgnoreError();
  return status;
}

absl::Status CheckpointFolder::Unpin() const {
  const absl::Status removed = storage_->RemoveFile(JoinPath(path_, kPinName));
  if (absl::IsNotFound(removed)) return absl::OkStatus();
  return removed.ok() ? storage_->SyncFolder(path_) : removed;
}

absl::Status CheckpointFolder::CheckReplaceable() const {
  for (const absl::string_view name : {kPinName, kManifestName}) {
    absl::Status found = storage_->KindOf(JoinPath(path_, name)).status();
    if (absl::IsNotFound(found) || absl::IsFailedPrecondition(found)) return absl::OkStatus();
    SK_RETURN_IF_ERROR(found);
  }
  return absl::AlreadyExistsError(
      "the folder holds a pinned checkpoint; save elsewhere, or `shardkeep unpin` it");
}

absl::Status CheckpointFolder::CheckRemovable(const std::string& path,
                                              const std::string& id) const {
  absl::Status pin = storage_->KindOf(JoinPath(path_, kPinName)).status();
  if (pin.ok()) return absl::AbortedError("it has been pinned");
  if (!absl::IsNotFound(pin)) return pin;
  const absl::StatusOr<v1::Manifest> manifest = ReadManifestFile(*storage_, path);
  const bool has_no_id = absl::IsNotFound(manifest.status()) || absl::IsDataLoss(manifest.status());
  if (!has_no_id) SK_RETURN_IF_ERROR(manifest.status());
  if ((manifest.ok() ? manifest->commit().id() : "") == id) return absl::OkStatus();
  return absl::AbortedError("it has been replaced or removed meanwhile");
}

absl::Status CheckpointFolder::Remove(const std::string& id,
                                      const std::vector<std::string>& shards) const {
  const std::string manifest = JoinPath(path_, kManifestName);
  const std::string removed = JoinPath(path_, kRemovedName);
  SK_RETURN_IF_ERROR(CheckRemovable(manifest, id));
  if (HasMetadata()) {
    SK_RETURN_IF_ERROR(storage_->Publish(manifest, removed));
    if (absl::Status status = CheckRemovable(removed, id); !status.ok()) {
      if (!HasMetadata()) SK_RETURN_IF_ERROR(storage_->Publish(removed, manifest));
      SK_RETURN_IF_ERROR(storage_->SyncFolder(path_));
      return status;
    }
  }
  for (const std::string& one : shards) SK_RETURN_IF_ERROR(Discard(one));
  return RemoveIfSpent();
}

bool CheckpointFolder::IsHalfRemoved() const {
  const auto is_absent = [&](absl::string_view name) {
    return absl::IsNotFound(storage_->KindOf(JoinPath(path_, name)).status());
  };
  return storage_->KindOf(JoinPath(path_, kRemovedName)).ok() && is_absent(kManifestName) &&
         is_absent(kPinName);
}

bool CheckpointFolder::IsSpent() const {
  const absl::StatusOr<std::vector<FolderEntry>> listing = storage_->List(path_);
  return listing.ok() &&
         (listing->empty() || (listing->size() == 1 && listing->front().name == kRemovedName));
}

absl::Status CheckpointFolder::RemoveIfSpent() const {
  const absl::StatusOr<std::vector<std::string>> ids = ShardsIds();
  if (absl::IsNotFound(ids.status())) return absl::OkStatus();
  if (!ids.ok() || !ids->empty()) return ids.status();
  absl::Status status = storage_->RemoveFile(JoinPath(path_, kRemovedName));
  if (!absl::IsNotFound(status)) SK_RETURN_IF_ERROR(status);
  if (path_ == storage_->RootOf(path_)) return absl::OkStatus();
  status = storage_->RemoveFolder(path_);
  return absl::IsNotFound(status) || absl::IsFailedPrecondition(status) ? absl::OkStatus() : status;
}

}  // namespace shardkeep
