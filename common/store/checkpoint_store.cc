#include "common/store/checkpoint_store.h"

#include "common/base/status.h"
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
  return blobs.KindOf(JoinPath(path, kManifestName)).ok();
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
  return false;
}

}  // namespace shardkeep
