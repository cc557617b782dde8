// Makes every change to one checkpoint in an object store, except that the ranks upload their own
// shard files. The methods keep the promises of the CheckpointStore methods of the same names.
//
// A save:
//   1. Begin puts the empty object shards-<id>/pending. The ranks upload their files beside it.
//   2. The commit is a writer of the ManifestSlot. Its check finds no mark for this save, and then
//      finds `pending` and every shard file. It also marks the saves that had begun earlier.
//   3. `pending` is deleted.
//
// A clean-up removes the shard files of one save:
//   1. It puts the mark abandoned-<id> and settles the slot. The save is now fenced.
//   2. It reads the manifest. If that names these shards, or cannot be read, the shards stay.
//   3. It deletes `pending`, aborts the uploads, and deletes the shard files and last the mark.
//
// A removal is a writer that replaces the manifest with a tombstone, and then cleans up the shards.
#ifndef SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_FOLDER_H_
#define SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_FOLDER_H_

#include <optional>
#include <string>
#include <vector>

#include "common/store/checkpoint_store.h"
#include "common/store/object/manifest_slot.h"

namespace shardkeep {

class ObjectFolder {
 public:
  ObjectFolder(ObjectBlobs& blobs, ConditionChecks& checks, const std::string& path)
      : blobs_(blobs),
        objects_(blobs.objects()),
        checks_(checks),
        path_(path),
        slot_(blobs, checks, path) {}

  const ManifestSlot& slot() const { return slot_; }

  absl::StatusOr<PendingCheckpoint> Begin(const std::string& id) const;
  absl::StatusOr<std::optional<PendingCheckpoint>> Resume(const std::string& id) const;
  absl::StatusOr<std::vector<std::string>> Commit(const PendingCheckpoint& save,
                                                  const v1::Manifest& manifest) const;
  absl::Status Confirm(const std::string& id) const;
  absl::Status Fence(const std::string& id) const;
  absl::Status Abort(const std::string& id) const;
  absl::Status Pin() const;
  absl::Status Remove(const std::string& id, const std::vector<std::string>& shard_ids) const;
  absl::Status Tidy() const;

  absl::StatusOr<bool> IsPending(const std::string& id) const;
  // Aborts the unfinished uploads of the shard files `id`.
  absl::Status AbortUploads(const std::string& id) const;

 private:
  std::string ShardsPath(const std::string& id) const;
  std::string PendingPath(const std::string& id) const;
  std::string MarkPath(const std::string& id) const;
  // Marks the save `id` as abandoned and returns true, unless the save has ended.
  absl::StatusOr<bool> MarkIfPending(const std::string& id) const;
  absl::Status CheckCommittable(const v1::Manifest& manifest,
                                const std::vector<FolderEntry>& listing) const;
  // Runs a clean-up, and leaves the rest of the folder alone.
  absl::Status CleanUp(const std::string& id) const;

  ObjectBlobs& blobs_;
  Objects& objects_;
  ConditionChecks& checks_;
  const std::string path_;
  const ManifestSlot slot_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_FOLDER_H_
