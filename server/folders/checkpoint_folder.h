// Every change that the coordinator makes to a checkpoint's folder.
//
// A commit:
//   1. Begin makes shards-<id>/pending/. The ranks write and sync their files beside pending/.
//   2. The manifest is written into pending/ and synced.
//   3. shards-<id>/ and each folder above it, up to the root, are synced.
//   4. The manifest is renamed to .metadata. This is the commit point.
//   5. The checkpoint's folder is synced. Only now is the commit acknowledged.
//
// A clean-up, safe against any other coordinator at any moment:
//   1. pending/ is removed, after which step 4 above cannot happen.
//   2. The manifest is read. If it names these shards, or cannot be read, they stay.
//   3. The checkpoint's folder is synced, so that no older manifest can come back.
//   4. The shard files and their folder are removed.
#ifndef SHARDKEEP_SERVER_FOLDERS_CHECKPOINT_FOLDER_H_
#define SHARDKEEP_SERVER_FOLDERS_CHECKPOINT_FOLDER_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/folders/rooted_storage.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Thread-safe.
class CheckpointFolder {
 public:
  // PermissionDenied if `path` is outside the roots. The folder need not exist.
  static absl::StatusOr<CheckpointFolder> At(RootedStorage& storage, const std::string& path);

  // Without symbolic links.
  const std::string& path() const { return path_; }

  // Empty if the folder certainly holds no Shardkeep checkpoint; an error if that is in doubt.
  absl::StatusOr<std::optional<v1::Manifest>> Current() const;
  // True if it holds a checkpoint of any format, readable or not.
  bool HasMetadata() const;

  absl::Status Begin(const std::string& id) const;
  // True if the shards `id` can still be committed.
  bool IsPending(const std::string& id) const;

  // Steps 2 to 5.
  //   Unknown: the manifest may be in place, and may or may not survive a power loss.
  //   Any other error: it is not in place.
  absl::Status Commit(const v1::Manifest& manifest) const;
  // Step 5 alone, for a manifest that is found in place. Unknown on failure.
  absl::Status Seal(const std::string& id) const;

  // Step 1 of a clean-up.
  absl::Status Fence(const std::string& id) const;
  // A whole clean-up. Files that Shardkeep did not write stay, and their folder with them.
  absl::Status Discard(const std::string& id) const;

 private:
  CheckpointFolder(RootedStorage& storage, std::string path)
      : storage_(&storage), path_(std::move(path)) {}

  std::string ShardsPath(const std::string& id) const;
  std::string PendingPath(const std::string& id) const;
  absl::Status MakeFolders(const std::string& path) const;
  absl::Status Prepare(const v1::Manifest& manifest) const;
  // Removes the files that `is_ours` accepts, then the folder. OK if it does not exist.
  absl::Status Remove(const std::string& folder, bool (*is_ours)(absl::string_view)) const;

  RootedStorage* storage_;
  std::string path_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_FOLDERS_CHECKPOINT_FOLDER_H_
