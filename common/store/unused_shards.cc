#include "common/store/unused_shards.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// Fills in the leftover's size and time. Returns true if its save can still be committed.
absl::StatusOr<bool> Measure(BlobStore& blobs, Leftover& leftover) {
  SK_ASSIGN_OR_RETURN(const FileInfo folder, blobs.Stat(leftover.path));
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> entries, blobs.List(leftover.path));
  leftover.changed_at = folder.changed_at;
  for (const FolderEntry& entry : entries) {
    const bool is_shard = IsShardFileName(entry.name);
    if (entry.kind != FileKind::kFile || !(is_shard || entry.name == kPendingName)) continue;
    SK_ASSIGN_OR_RETURN(const FileInfo file, StatEntry(blobs, leftover.path, entry));
    leftover.bytes += file.size;
    leftover.changed_at = std::max(leftover.changed_at, file.changed_at);
  }
  return FindEntry(entries, kPendingName) != nullptr;
}

}  // namespace

absl::StatusOr<std::vector<Leftover>> FindUnusedShards(CheckpointStore& store,
                                                       const std::string& path) {
  BlobStore& blobs = store.blobs();
  SK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, ShardIds(blobs, path));
  SK_ASSIGN_OR_RETURN(const std::optional<v1::Manifest> current, CurrentManifest(blobs, path));
  std::vector<Leftover> leftovers;
  for (const std::string& id : ids) {
    if (current && current->commit().id() == id) continue;
    Leftover leftover{.path = JoinPath(path, ShardsFolderName(id)), .owner = path, .id = id};
    const absl::StatusOr<bool> is_pending = Measure(blobs, leftover);
    if (absl::IsNotFound(is_pending.status())) continue;  // Their owner is removing the shards.
    SK_RETURN_IF_ERROR(is_pending.status());
    const bool is_partly_removed = !*is_pending && store.IsPartlyRemoved(path);
    leftover.may_be_in_use = !is_partly_removed;
    if (*is_pending || leftover.bytes == 0 ||
        blobs.KindOf(JoinPath(path, AbandonedMarkName(id))).ok()) {
      leftover.reason = "left by a save that was never committed";
    } else if (current) {
      leftover.reason = "the checkpoint beside it does not use it";
    } else if (is_partly_removed) {
      leftover.reason = "left by a removal that was interrupted";
    } else {
      leftover.is_garbage = false;
      leftover.reason = "no sign of a failed save: was .metadata lost? `shardkeep rm` removes it";
    }
    leftovers.push_back(std::move(leftover));
  }
  return leftovers;
}

}  // namespace shardkeep
