#include "common/store/posix/leftovers.h"

#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep::posix {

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
