// Every change to a checkpoint's folder, apart from the ranks' writing of their files.
//
// Any coordinator may be frozen or killed between any two steps, beside any other. So a commit, a
// removal and a pin each take effect by one rename, which needs a folder or a file of their own.
// Each makes that first, and then *fences* those that it must not meet, by removing theirs.
//
// A commit:
//   1. Begin makes shards-<id>/pending/. The ranks write and sync their files beside pending/.
//   2. The manifest is written into pending/ and synced.
//   3. shards-<id>/ and each folder above it, up to the root, are synced.
//   4. Removals, pins and the saves that had begun before it are fenced. A pin in place stops it.
//   5. The manifest is renamed to .metadata. This is the commit point.
//   6. The checkpoint's folder is synced. Only now is the commit acknowledged.
//
// A clean-up:
//   1. The shards are marked as abandoned, which tells them from a checkpoint that has lost its
//      manifest. pending/ is removed, after which step 5 above cannot happen.
//   2. The manifest is read. If it names these shards, or cannot be read, they stay.
//   3. The checkpoint's folder is synced, so that no older manifest can come back.
//   4. The shard files and their folder are removed. The mark goes last.
//
// A removal:
//   1. It makes a removal folder. If the disk is too full for that, the shard files go first.
//   2. It fences pins, and stops if the checkpoint is pinned or leased, has been replaced or is
//      about to be.
//   3. The manifest is renamed into the removal folder. From here on there is no checkpoint.
//   4. The shards are cleaned up. The removal folder, which proves them garbage, goes last.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_CHECKPOINT_FOLDER_H_
#define SHARDKEEP_COMMON_STORE_POSIX_CHECKPOINT_FOLDER_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/store/checkpoint_store.h"
#include "common/store/posix/file_system.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Thread-safe.
class CheckpointFolder {
 public:
  // `path` has no symbolic links, and need not exist. `root` is the outermost folder above it that
  // may be touched.
  CheckpointFolder(FileSystem& files, std::string path, std::string root)
      : files_(&files), path_(std::move(path)), root_(std::move(root)) {}

  const std::string& path() const { return path_; }
  std::string ShardsPath(const std::string& id) const;

  absl::Status Begin(const std::string& id) const;
  // True if the shards `id` can still be committed.
  bool IsPending(const std::string& id) const;
  bool IsAbandoned(const std::string& id) const;

  // Steps 2 to 6. `earlier` are the ShardIds from before its Begin.
  //   Unknown: the manifest may be in place, and may or may not survive a power loss.
  //   Any other error: it is not in place.
  absl::Status Commit(const v1::Manifest& manifest, const std::vector<std::string>& earlier) const;
  // Step 6 alone, for a manifest that is found in place. Unknown on failure.
  absl::Status Seal(const std::string& id) const;

  // Step 1 of a clean-up.
  absl::Status Fence(const std::string& id) const;
  // A whole clean-up. Files that Shardkeep did not write stay, and their folder with them.
  absl::Status Discard(const std::string& id) const;

  // Both are durable. NotFound if there is no checkpoint to pin, and Aborted if a commit is about
  // to replace it.
  absl::Status Pin() const;
  absl::Status Unpin() const;
  // For a reader that has just put its lease in the folder: stops the removals that have not seen
  // the lease. NotFound if one has already taken the checkpoint.
  absl::Status ConfirmLease() const;
  // AlreadyExists if it holds a checkpoint that is pinned.
  absl::Status CheckReplaceable() const;

  // Removes the checkpoint `id`, which is empty for a manifest that is damaged or absent, and the
  // shards folders `shards`. Aborted, with nothing lost, if it is pinned, leased or another by now.
  absl::Status Remove(const std::string& id, const std::vector<std::string>& shards) const;
  // True if a removal has passed step 3 and was not finished.
  bool IsHalfRemoved() const;
  // True if it is empty, apart from what Tidy removes.
  bool IsSpent() const;
  // The end of step 4: tidies the folder, and removes it if nothing else is in it.
  absl::Status RemoveIfSpent() const;
  // Removes the marks, drafts and small folders that a crash has left, where they mean nothing now.
  absl::Status Tidy() const;

 private:
  std::string PendingPath(const std::string& id) const;
  std::string MarkPath(const std::string& id) const;
  absl::Status MakeFolders(const std::string& path) const;
  absl::Status CheckFilesArrived(const v1::Manifest& manifest) const;
  absl::Status Prepare(const v1::Manifest& manifest) const;
  // Removes the files that `is_ours` accepts, then the folder. OK if it does not exist.
  absl::Status Clear(const std::string& folder, bool (*is_ours)(absl::string_view)) const;
  // For pending/ and a removal folder.
  absl::Status ClearManifestFolder(const std::string& folder) const;
  absl::Status ClearShards(const std::string& id) const;
  // True if the folder is gone, and false if it is not empty.
  absl::StatusOr<bool> RemoveIfEmpty(const std::string& folder) const;

  // Syncs the folder, and first any that another's removal has moved the manifest into. A power
  // loss could otherwise leave it in neither, and the shards would be kept as a damaged checkpoint.
  // That remains possible for a manifest that is moved during this call.
  absl::Status Sync() const;
  // Returns the paths of the removal folders that stay, since their manifest has been moved.
  absl::StatusOr<std::vector<std::string>> FenceRemovals() const;
  absl::Status FencePins() const;
  // Removes the scores of the checkpoint `id`, as far as it can.
  void ClearScores(const std::string& id) const;
  // Aborted if a commit has passed its step 2. One that did so long ago is cleaned up.
  absl::Status CheckNoCommit() const;
  // Step 2 of a removal. False if there is no manifest to move.
  absl::StatusOr<bool> CheckRemovable(const std::string& id) const;
  // Steps 2 and 3.
  absl::Status MoveManifest(const std::string& id, const std::string& removal) const;

  FileSystem* files_;
  std::string path_;
  std::string root_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_POSIX_CHECKPOINT_FOLDER_H_
