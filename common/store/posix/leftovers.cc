#include "common/store/posix/leftovers.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep::posix {
namespace {

absl::Status Measure(FileSystem& files, const std::string& shards, Leftover& leftover) {
  SK_ASSIGN_OR_RETURN(const FileInfo folder, files.Stat(shards));
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> entries, files.List(shards));
  leftover.changed_at = folder.changed_at;
  for (const FolderEntry& entry : entries) {
    if (entry.kind != FileKind::kFile || !IsShardFileName(entry.name)) continue;
    SK_ASSIGN_OR_RETURN(const FileInfo file, files.Stat(JoinPath(shards, entry.name)));
    leftover.bytes += file.size;
    leftover.changed_at = std::max(leftover.changed_at, file.changed_at);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Leftover>> FindUnusedShards(FileSystem& files,
                                                       const CheckpointFolder& folder) {
  SK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, ShardIds(files, folder.path()));
  SK_ASSIGN_OR_RETURN(const std::optional<v1::Manifest> current,
                      CurrentManifest(files, folder.path()));
  std::vector<Leftover> leftovers;
  for (const std::string& id : ids) {
    if (current && current->commit().id() == id) continue;
    Leftover leftover{.path = folder.ShardsPath(id), .owner = folder.path(), .id = id};
    const absl::Status measured = Measure(files, folder.ShardsPath(id), leftover);
    if (absl::IsNotFound(measured)) continue;  // The owner of the shards is removing them.
    SK_RETURN_IF_ERROR(measured);
    leftover.may_be_in_use = folder.IsPending(id) || !folder.IsPartlyRemoved();
    if (folder.IsPending(id) || folder.IsAbandoned(id) || leftover.bytes == 0) {
      leftover.reason = "left by a save that was never committed";
    } else if (current) {
      leftover.reason = "the checkpoint beside it does not use it";
    } else if (folder.IsPartlyRemoved()) {
      leftover.reason = "left by a removal that was interrupted";
    } else {
      leftover.is_garbage = false;
      leftover.reason = "no sign of a failed save: was .metadata lost? `shardkeep rm` removes it";
    }
    leftovers.push_back(std::move(leftover));
  }
  return leftovers;
}

std::vector<Leftover> FindDrafts(FileSystem& files, const std::string& run,
                                 const std::vector<FolderEntry>& entries) {
  std::vector<Leftover> drafts;
  for (const FolderEntry& entry : entries) {
    if (entry.kind != FileKind::kFile || !IsDraftName(entry.name)) continue;
    const std::string path = JoinPath(run, entry.name);
    const absl::StatusOr<FileInfo> info = files.Stat(path);
    if (!info.ok()) continue;
    drafts.push_back({.path = path,
                      .owner = path,
                      .bytes = info->size,
                      .changed_at = info->changed_at,
                      .reason = "left by a write that was interrupted"});
  }
  return drafts;
}

}  // namespace shardkeep::posix
