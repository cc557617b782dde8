#include "common/store/posix/leftovers.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

absl::Status Measure(Storage& storage, const std::string& shards, Leftover& leftover) {
  SK_ASSIGN_OR_RETURN(const FileInfo folder, storage.Stat(shards));
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> entries, storage.List(shards));
  leftover.changed_at = folder.changed_at;
  for (const FolderEntry& entry : entries) {
    if (entry.kind != FileKind::kFile || !IsShardFileName(entry.name)) continue;
    SK_ASSIGN_OR_RETURN(const FileInfo file, storage.Stat(JoinPath(shards, entry.name)));
    leftover.bytes += file.size;
    leftover.changed_at = std::max(leftover.changed_at, file.changed_at);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Leftover>> FindLeftovers(Storage& storage,
                                                    const CheckpointFolder& folder) {
  SK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, folder.ShardsIds());
  SK_ASSIGN_OR_RETURN(const std::optional<v1::Manifest> current, folder.Current());
  std::vector<Leftover> leftovers;
  for (const std::string& id : ids) {
    if (current && current->commit().id() == id) continue;
    Leftover leftover{.id = id, .is_garbage = true};
    const absl::Status measured = Measure(storage, folder.ShardsPath(id), leftover);
    if (absl::IsNotFound(measured)) continue;  // Its owner is cleaning up.
    SK_RETURN_IF_ERROR(measured);
    if (folder.IsPending(id) || folder.IsAbandoned(id) || leftover.bytes == 0) {
      leftover.reason = "left by a save that was never committed";
    } else if (current) {
      leftover.reason = "the checkpoint beside it does not use it";
    } else if (folder.IsHalfRemoved()) {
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
