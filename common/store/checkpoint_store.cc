#include "common/store/checkpoint_store.h"

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep {

absl::StatusOr<std::optional<v1::Manifest>> CurrentManifest(BlobStore& blobs,
                                                            const std::string& path) {
  absl::StatusOr<v1::Manifest> manifest = ReadManifest(blobs, path);
  if (manifest.ok()) return *std::move(manifest);
  if (absl::IsNotFound(manifest.status()) || absl::IsFailedPrecondition(manifest.status())) {
    return std::nullopt;
  }
  return manifest.status();
}

bool HasMetadata(BlobStore& blobs, const std::string& path) {
  const absl::StatusOr<FileInfo> info = blobs.Stat(JoinPath(path, kManifestName));
  if (!info.ok()) return false;
  return info->size != kTombstoneBytes || !absl::IsNotFound(ReadManifest(blobs, path).status());
}

absl::Status SaveWasFenced(const std::string& shards) {
  return absl::AbortedError(
      absl::StrCat(Printable(JoinPath(shards, kPendingName)), " has been removed: by an abort, by ",
                   "a later save to the same path, by `shardkeep gc` or by hand"));
}

absl::Status HoldsPinnedCheckpoint() {
  return absl::AlreadyExistsError(
      "the folder holds a pinned checkpoint; save elsewhere, or `shardkeep unpin` it");
}

absl::Status RemovalWasOvertaken() {
  return absl::AbortedError("it has been pinned, leased, replaced or removed meanwhile");
}

absl::StatusOr<std::vector<std::string>> ShardIds(BlobStore& blobs, const std::string& path) {
  const absl::StatusOr<std::vector<FolderEntry>> listing = blobs.List(path);
  std::vector<std::string> ids;
  if (absl::IsNotFound(listing.status()) || absl::IsFailedPrecondition(listing.status()))
    return ids;
  SK_RETURN_IF_ERROR(listing.status());
  for (const FolderEntry& entry : *listing) {
    const std::optional<std::string> id = ShardsFolderId(entry.name);
    if (id && entry.kind == FileKind::kFolder) ids.push_back(*id);
  }
  return ids;
}

bool IsOutermostRoot(const CheckpointStore& store, const std::string& path) {
  for (const std::string& root : store.roots()) {
    if (IsWithin(path, root)) return path == root;
  }
  return ParentPath(path) == path;
}

}  // namespace shardkeep
