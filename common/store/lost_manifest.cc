#include "common/store/lost_manifest.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/location.h"
#include "common/store/retry.h"

namespace shardkeep {
namespace {

absl::Status CheckManifestNotLost(BlobStore& files, const std::string& folder) {
  // Both functions return false if they cannot list their folder.
  const auto looks_committed = [&](const std::string& shards) {
    bool has_files = false;
    for (const FolderEntry& entry : files.List(shards).value_or(std::vector<FolderEntry>())) {
      if (entry.name == kPendingName) return false;
      has_files |= IsShardFileName(entry.name);
    }
    return has_files;
  };
  const auto lacks_explanation = [&](const std::string& id) {
    const auto explains = [&](const FolderEntry& entry) {
      return entry.name == kManifestName || entry.name == AbandonedMarkName(id) ||
             (IsRemovalFolderName(entry.name) &&
              !absl::IsNotFound(
                  files.KindOf(JoinPath(JoinPath(folder, entry.name), kManifestName)).status()));
    };
    const absl::StatusOr<std::vector<FolderEntry>> listing = files.List(folder);
    return listing.ok() && std::none_of(listing->begin(), listing->end(), explains);
  };
  for (const FolderEntry& entry : files.List(folder).value_or(std::vector<FolderEntry>())) {
    const std::string shards = JoinPath(folder, entry.name);
    const std::optional<std::string> id = ShardsFolderId(entry.name);
    // Run the checks in this order, and twice, so that a commit or a removal that is under way is
    // not mistaken for a lost manifest.
    if (id && looks_committed(shards) && lacks_explanation(*id) && looks_committed(shards) &&
        lacks_explanation(*id)) {
      return Damaged(Printable(folder),
                     " has the files of a committed checkpoint, but has lost its ", kManifestName,
                     "; was it copied without hidden files?");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Manifest> FindManifest(BlobStore& files, const std::string& folder) {
  absl::StatusOr<v1::Manifest> manifest = ReadManifest(files, folder);
  if (!absl::IsNotFound(manifest.status())) return manifest;
  // The check lists the folder, after which this host may see a manifest that its cache had hidden.
  absl::Duration patience;
  if (!CheckManifestNotLost(files, folder).ok()) {
    const absl::StatusOr<FileInfo> info = files.Stat(folder);
    if (info.ok()) patience = ReadPatience(info->changed_at);
  }
  const auto look = [&] { return (manifest = ReadManifest(files, folder)).status(); };
  if (absl::IsNotFound(LookPastCaches(files, JoinPath(folder, kManifestName), patience, look))) {
    SK_RETURN_IF_ERROR(CheckManifestNotLost(files, folder));
  }
  return manifest;
}

}  // namespace shardkeep
