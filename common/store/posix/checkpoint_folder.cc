#include "common/store/posix/checkpoint_folder.h"

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/location.h"
#include "common/store/retry.h"

namespace shardkeep {
namespace {

// A rank that has not yet heard of a failure may add a file while its folder is being emptied.
constexpr int kRemoveTries = 8;

absl::Status InDoubt(const absl::Status& cause) { return absl::UnknownError(cause.message()); }

}  // namespace

std::string CheckpointFolder::ShardsPath(const std::string& id) const {
  return JoinPath(path_, ShardsFolderName(id));
}

std::string CheckpointFolder::PendingPath(const std::string& id) const {
  return JoinPath(ShardsPath(id), kPendingName);
}

std::string CheckpointFolder::MarkPath(const std::string& id) const {
  return JoinPath(path_, AbandonedMarkName(id));
}

absl::Status CheckpointFolder::MakeFolders(const std::string& path) const {
  absl::Status status = files_->MakeFolder(path);
  // A root that is missing is not created again, because its file system may have been unmounted.
  if (absl::IsNotFound(status) && ParentPath(path) != root_) {
    SK_RETURN_IF_ERROR(MakeFolders(ParentPath(path)));
    status = files_->MakeFolder(path);
  }
  return absl::IsAlreadyExists(status) ? absl::OkStatus() : status;
}

absl::Status CheckpointFolder::Begin(const std::string& id) const {
  if (files_->KindOf(path_).value_or(FileKind::kFolder) != FileKind::kFolder) {
    return absl::FailedPreconditionError(absl::StrCat(Printable(path_), " is not a folder"));
  }
  SK_RETURN_IF_ERROR(MakeFolders(ShardsPath(id)));
  SK_RETURN_IF_ERROR(files_->MakeFolder(PendingPath(id)));
  // Make pending/ durable. If a power loss kept the shard files and lost pending/, they would look
  // like a checkpoint that has lost its manifest.
  return files_->SyncFolder(ShardsPath(id));
}

bool CheckpointFolder::IsPending(const std::string& id) const {
  return files_->KindOf(PendingPath(id)).ok();
}

bool CheckpointFolder::IsAbandoned(const std::string& id) const {
  return files_->KindOf(MarkPath(id)).ok();
}

absl::Status CheckpointFolder::CheckFilesArrived(const v1::Manifest& manifest) const {
  const std::string& id = manifest.commit().id();
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, files_->List(ShardsPath(id)));
  const std::vector<const v1::ShardFile*> unlisted = UnlistedFiles(manifest, listing);
  // The files of a save that has been fenced are not worth waiting for.
  const absl::Duration patience =
      !unlisted.empty() && IsPending(id) ? kSavePatience : absl::ZeroDuration();
  for (const v1::ShardFile* file : unlisted) {
    const std::string name = ShardFileName(file->rank(), file->index());
    const absl::Status found =
        OpenShardFile(*files_, JoinPath(ShardsPath(id), name), patience).status();
    if (!absl::IsNotFound(found)) {
      SK_RETURN_IF_ERROR(found);
      continue;
    }
    return ShardFileNotThere(ShardsPath(id), *file);
  }
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Prepare(const v1::Manifest& manifest) const {
  const std::string& id = manifest.commit().id();
  SK_RETURN_IF_ERROR(CheckFilesArrived(manifest));
  const std::string bytes = EncodeManifest(manifest);
  SK_RETURN_IF_ERROR(CheckManifestSize(bytes));
  // WriteAfresh replaces any draft that was left by a coordinator that died during this step.
  SK_RETURN_IF_ERROR(
      files_->WriteAfresh(JoinPath(PendingPath(id), kManifestName), bytes, Readers::kAll));
  // Sync every folder up to the root, because an earlier attempt may have created any of them and
  // failed before it synced them.
  for (std::string folder = ShardsPath(id);; folder = ParentPath(folder)) {
    const absl::Status synced = folder == path_ ? Sync() : files_->SyncFolder(folder);
    // If the coordinator may not even open this folder, no attempt has created a name in it or
    // above it.
    if (absl::IsPermissionDenied(synced) && !IsWithin(folder, path_)) return absl::OkStatus();
    SK_RETURN_IF_ERROR(synced);
    if (folder == root_) return absl::OkStatus();
  }
}

absl::Status CheckpointFolder::Commit(const v1::Manifest& manifest,
                                      const std::vector<std::string>& earlier) const {
  const std::string& id = manifest.commit().id();
  const auto explained = [&](const absl::Status& cause) {
    if (!absl::IsNotFound(files_->KindOf(PendingPath(id)).status())) return cause;
    return SaveWasFenced(ShardsPath(id));
  };
  absl::Status status = RepeatWrite([&] { return Prepare(manifest); });
  if (!status.ok()) return explained(status);
  SK_ASSIGN_OR_RETURN(const std::vector<std::string> past_removals, FenceRemovals());
  for (const std::string& other : earlier) {
    const absl::Status fenced = other == id ? absl::OkStatus() : Fence(other);
    // Shards that another user has left, and that cannot be fenced, must not block saves to this
    // folder forever.
    if (!absl::IsPermissionDenied(fenced) && !absl::IsFailedPrecondition(fenced)) {
      SK_RETURN_IF_ERROR(fenced);
    }
  }
  SK_RETURN_IF_ERROR(FencePins());
  SK_RETURN_IF_ERROR(CheckReplaceable());
  // The rename is safe to repeat: once it has taken effect or has been fenced, the draft is gone.
  status = RepeatWrite([&] {
    return files_->Rename(JoinPath(PendingPath(id), kManifestName), JoinPath(path_, kManifestName));
  });
  if (absl::IsNotFound(status)) status = explained(status);
  if (!status.ok()) {
    // A network file system can report an error for a rename that took effect, or that still will.
    // So fence the rename, and then look at which manifest is in place.
    if (!Fence(id).ok()) return InDoubt(status);
    const absl::StatusOr<std::optional<v1::Manifest>> current = CurrentManifest(*files_, path_);
    if (!current.ok()) return InDoubt(status);
    if (!*current || (*current)->commit().id() != id) return status;
  }
  SK_RETURN_IF_ERROR(Confirm(id));
  // If this manifest were ever lost, the folders of past removals would make its shards look like
  // garbage.
  for (const std::string& removal : past_removals) ClearRemoval(removal).IgnoreError();
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Confirm(const std::string& id) const {
  if (absl::Status status = files_->SyncFolder(path_); !status.ok()) return InDoubt(status);
  // Neither pending/ nor the mark does harm if it stays, so errors are ignored.
  ClearManifestFolder(PendingPath(id)).IgnoreError();
  files_->RemoveFile(MarkPath(id)).IgnoreError();
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Clear(const std::string& folder,
                                     bool (*is_ours)(absl::string_view)) const {
  absl::Status status;
  for (int i = 0; i < kRemoveTries; ++i) {
    SK_ASSIGN_OR_RETURN(const std::string resolved, files_->Resolve(folder));
    if (resolved != folder) {
      return absl::FailedPreconditionError(absl::StrCat(Printable(folder), " is a symbolic link"));
    }
    const absl::StatusOr<std::vector<FolderEntry>> listing = files_->List(folder);
    if (absl::IsNotFound(listing.status())) return absl::OkStatus();
    SK_RETURN_IF_ERROR(listing.status());
    for (const FolderEntry& entry : *listing) {
      if (entry.kind != FileKind::kFile || !is_ours(entry.name)) continue;
      status = files_->RemoveFile(JoinPath(folder, entry.name));
      if (!absl::IsNotFound(status)) SK_RETURN_IF_ERROR(status);
    }
    status = files_->RemoveFolder(folder);
    if (status.ok() || absl::IsNotFound(status)) return absl::OkStatus();
  }
  return status;
}

absl::Status CheckpointFolder::ClearManifestFolder(const std::string& folder) const {
  const auto is_manifest = [](absl::string_view name) { return name == kManifestName; };
  absl::Status status = Clear(folder, is_manifest);
  // A fence must hold even if the listing was out of date and lacked the manifest, so the manifest
  // is also removed by name.
  if (!absl::IsFailedPrecondition(status) || files_->Resolve(folder).value_or("") != folder ||
      !files_->RemoveFile(JoinPath(folder, kManifestName)).ok()) {
    return status;
  }
  return Clear(folder, is_manifest);
}

absl::Status CheckpointFolder::ClearShards(const std::string& id) const {
  return Clear(ShardsPath(id), BelongsInShardsFolder);
}

absl::StatusOr<bool> CheckpointFolder::RemoveIfEmpty(const std::string& folder) const {
  const absl::Status status = files_->RemoveFolder(folder);
  if (absl::IsFailedPrecondition(status)) return false;
  if (!absl::IsNotFound(status)) SK_RETURN_IF_ERROR(status);
  return true;
}

absl::Status CheckpointFolder::Fence(const std::string& id) const {
  // Remove the shards folder if it is empty, because the save's Begin may be about to make pending/
  // in it.
  SK_ASSIGN_OR_RETURN(const bool gone, RemoveIfEmpty(ShardsPath(id)));
  const absl::Status pending = files_->KindOf(PendingPath(id)).status();
  if (gone || absl::IsNotFound(pending)) return absl::OkStatus();
  SK_RETURN_IF_ERROR(pending);
  const absl::Status marked =
      RepeatWrite([&] { return files_->CreateFile(MarkPath(id), 0, Readers::kAll).status(); });
  // If the disk is too full for the mark, go on without it: the clean-up is needed all the more.
  if (!absl::IsResourceExhausted(marked)) {
    if (!absl::IsAlreadyExists(marked)) SK_RETURN_IF_ERROR(marked);
    SK_RETURN_IF_ERROR(Sync());
  }
  return ClearManifestFolder(PendingPath(id));
}

absl::Status CheckpointFolder::Abort(const std::string& id) const {
  if (!files_->KindOf(ShardsPath(id)).ok()) return absl::OkStatus();
  SK_RETURN_IF_ERROR(Fence(id));
  SK_ASSIGN_OR_RETURN(const std::optional<v1::Manifest> current, CurrentManifest(*files_, path_));
  if (current && current->commit().id() == id) return Confirm(id);
  SK_RETURN_IF_ERROR(Sync());
  SK_RETURN_IF_ERROR(ClearShards(id));
  ClearScores(id);
  if (!IsAbandoned(id)) return absl::OkStatus();
  SK_RETURN_IF_ERROR(Sync());
  files_->RemoveFile(MarkPath(id)).IgnoreError();
  return absl::OkStatus();
}

}  // namespace shardkeep
