#include "common/run/damage.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/storage/path.h"

namespace shardkeep {

absl::Status CheckShardFiles(Storage& storage, const std::string& folder,
                             const v1::Manifest& manifest, size_t most_sizes) {
  const std::string shards = JoinPath(folder, ShardsFolderName(manifest.commit().id()));
  absl::StatusOr<std::vector<FolderEntry>> listing = storage.List(shards);
  if (absl::IsNotFound(listing.status())) listing = std::vector<FolderEntry>();
  SK_RETURN_IF_ERROR(listing.status());
  if (const auto absent = AbsentFiles(manifest, *listing); !absent.empty()) {
    return Damaged(Printable(shards), " lacks ", absent.size(), " of its ",
                   Counted(manifest.files_size(), "file"), ", such as ",
                   ShardFileName(absent[0]->rank(), absent[0]->index()));
  }
  const size_t count = manifest.files_size();
  const size_t checked = std::min(count, most_sizes);
  for (size_t i = 0; i < checked; ++i) {
    const v1::ShardFile& file = manifest.files(static_cast<int>(i * count / checked));
    const std::string path = JoinPath(shards, ShardFileName(file.rank(), file.index()));
    // Opening it, unlike asking for its size, gets past an NFS client's cache.
    const absl::StatusOr<std::unique_ptr<ReadableFile>> opened = storage.OpenFile(path);
    if (absl::IsNotFound(opened.status())) return Damaged(opened.status().message());
    SK_RETURN_IF_ERROR(opened.status());
    if (!HasValidSizes(file) || (*opened)->size() != FileBytes(file)) {
      return Damaged(Printable(path), " has the wrong size, ", Counted((*opened)->size(), "byte"));
    }
  }
  const auto is_note = [](const FolderEntry& entry) { return entry.name == kDamagedName; };
  if (std::none_of(listing->begin(), listing->end(), is_note)) return absl::OkStatus();
  return Damaged(Printable(folder),
                 " was found damaged when it was read; `shardkeep verify` checks it again");
}

void NoteDamage(Storage& storage, const std::string& folder, const std::string& id, bool damaged) {
  const std::string note = JoinPath(JoinPath(folder, ShardsFolderName(id)), kDamagedName);
  (damaged ? storage.CreateFile(note, 0, Readers::kAll).status() : storage.RemoveFile(note))
      .IgnoreError();
}

}  // namespace shardkeep
