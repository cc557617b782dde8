// Makes every change to a checkpoint's folder, except that the ranks write their own shard files.
//
// Any coordinator may be frozen or killed between any two steps, while other coordinators go on
// working. So a commit, a removal and a pin each take effect by a single rename, which needs a
// folder or a file that belongs to that operation. Each operation first creates its own folder or
// file. It then *fences* the operations that conflict with it by removing their folders or files,
// so that their renames fail.
//
// A commit has these steps:
//   1. Begin makes shards-<id>/pending/. The ranks write and sync their files beside pending/.
//   2. The manifest is written into pending/ and synced.
//   3. shards-<id>/ and each folder above it, up to the root, are synced.
//   4. Removals, pins and the saves that had begun earlier are fenced. If a pin is already in
//      place, the commit stops.
//   5. The manifest is renamed to .metadata. This is the commit point.
//   6. The checkpoint's folder is synced. Only now is the commit acknowledged.
//
// A clean-up removes the shard files of one save:
//   1. The shards are marked as abandoned, which distinguishes them from a checkpoint that has lost
//      its manifest. pending/ is removed, after which step 5 of the commit cannot happen.
//   2. The manifest is read. If it names these shards, or cannot be read, the shards stay.
//   3. The checkpoint's folder is synced, so that a power loss cannot bring back an older manifest.
//   4. The shard files and their folder are removed. The mark is removed last.
//
// A removal removes a committed checkpoint:
//   1. It makes a removal folder. If the disk is too full for that, it removes the shard files
//      first.
//   2. It fences pins. It stops if the checkpoint is pinned or leased, has been replaced, or is
//      about to be replaced.
//   3. The manifest is renamed into the removal folder. From here on there is no checkpoint.
//   4. The shards are cleaned up, and then the copies of the side files. The removal folder proves
//      that they are garbage, so it is removed last.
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
  // `path` must have no symbolic links, and need not exist. `root` is the outermost folder above it
  // that may be touched.
  CheckpointFolder(FileSystem& files, std::string path, std::string root)
      : files_(&files), path_(std::move(path)), root_(std::move(root)) {}

  const std::string& path() const { return path_; }
  std::string ShardsPath(const std::string& id) const;

  absl::Status Begin(const std::string& id) const;
  // Returns true if the shards `id` can still be committed.
  bool IsPending(const std::string& id) const;
  bool IsAbandoned(const std::string& id) const;

  // Runs steps 2 to 6 of a commit. `earlier` is what ShardIds returned before the save's Begin.
  //   Unknown:         the manifest may be in place, and may or may not survive a power loss.
  //   Any other error: the manifest is not in place.
  absl::Status Commit(const v1::Manifest& manifest, const std::vector<std::string>& earlier) const;
  // Runs only step 6 of a commit, for a manifest that is already in place. Returns Unknown if the
  // sync fails.
  absl::Status Confirm(const std::string& id) const;

  // Runs step 1 of a clean-up.
  absl::Status Fence(const std::string& id) const;
  // Runs a whole clean-up. Files that Shardkeep did not write stay, and so does the folder that
  // holds them.
  absl::Status Abort(const std::string& id) const;

  // Both changes are durable once they succeed. Pin returns NotFound if there is no checkpoint to
  // pin, and Aborted if the checkpoint is being replaced or removed.
  absl::Status Pin() const;
  absl::Status Unpin() const;
  // Fences the removals that have not seen the lease that the caller has just put in the folder.
  // Returns NotFound if a removal has already taken the checkpoint.
  absl::Status ConfirmLease() const;
  // Returns AlreadyExists if the folder holds a pinned checkpoint.
  absl::Status CheckReplaceable() const;

  // Removes the checkpoint `id` and the shards folders with the ids `shards`. `id` is empty if the
  // manifest is damaged or absent. Returns Aborted, with nothing lost, if the checkpoint has been
  // pinned, leased or replaced by now.
  absl::Status Remove(const std::string& id, const std::vector<std::string>& shards) const;
  // Returns true if a removal has passed step 3 and has not finished.
  bool IsPartlyRemoved() const;
  // Returns true if all that Shardkeep has left in the folder are entries that Tidy removes, and
  // either nothing else is there or a removal has yet to finish.
  bool IsSpent() const;
  // Tidies the folder, and removes it if nothing else is in it. This ends step 4 of a removal.
  absl::Status RemoveIfSpent() const;
  // Removes the marks, drafts, leases, scores and small folders that a crash has left, if they no
  // longer serve a purpose.
  absl::Status Tidy() const;

 private:
  std::string PendingPath(const std::string& id) const;
  std::string MarkPath(const std::string& id) const;
  absl::Status MakeFolders(const std::string& path) const;
  absl::Status CheckFilesArrived(const v1::Manifest& manifest) const;
  absl::Status Prepare(const v1::Manifest& manifest) const;
  // Removes the files that `is_ours` accepts, and then the folder. Succeeds if the folder does not
  // exist.
  absl::Status Clear(const std::string& folder, bool (*is_ours)(absl::string_view)) const;
  // Removes pending/ or a removal folder, with the manifest in it.
  absl::Status ClearManifestFolder(const std::string& folder) const;
  // Removes a removal folder, after the copies of the side files that the manifest in it lists.
  absl::Status ClearRemoval(const std::string& removal) const;
  absl::Status ClearShards(const std::string& id) const;
  // Returns true if the folder is gone, and false if it is not empty.
  absl::StatusOr<bool> RemoveIfEmpty(const std::string& folder) const;

  // Syncs the checkpoint's folder. It first syncs any removal folder into which another process has
  // moved the manifest. Otherwise a power loss could leave the manifest in neither folder, and the
  // shards would be kept as a damaged checkpoint. That can still happen to a manifest that is moved
  // during this call.
  absl::Status Sync() const;
  // Removes the empty removal folders. Returns the paths of the other removal folders, into which a
  // manifest has already been moved.
  absl::StatusOr<std::vector<std::string>> FenceRemovals() const;
  absl::Status FencePins() const;
  // Removes the scores of the checkpoint `id`, and ignores errors.
  void ClearScores(const std::string& id) const;
  // Returns Aborted if a commit has passed its step 2. A commit that passed it long ago is taken
  // for dead and is cleaned up.
  absl::Status CheckNoCommit() const;
  // Runs step 2 of a removal. Returns false if there is no manifest to move.
  absl::StatusOr<bool> CheckRemovable(const std::string& id) const;
  // Runs steps 2 and 3 of a removal.
  absl::Status MoveManifest(const std::string& id, const std::string& removal) const;

  FileSystem* files_;
  std::string path_;
  std::string root_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_POSIX_CHECKPOINT_FOLDER_H_
