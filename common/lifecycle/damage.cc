#include "common/lifecycle/damage.h"

#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/store/location.h"
#include "common/store/side_files.h"

namespace shardkeep {
namespace {

constexpr absl::string_view kNeedsNoMarkPayload = "shardkeep.needs_no_mark";

absl::Status NeedingNoMark(absl::Status damage) {
  damage.SetPayload(kNeedsNoMarkPayload, absl::Cord());
  return damage;
}

absl::Status MissingAsDamage(const absl::Status& status) {
  return absl::IsNotFound(status) ? FileMissing(status.message()) : status;
}

}  // namespace

absl::Status CheckShardFiles(BlobStore& blobs, const std::string& folder,
                             const v1::Manifest& manifest, size_t most_sizes) {
  const std::string shards = JoinPath(folder, ShardsFolderName(manifest.commit().id()));
  const absl::StatusOr<std::vector<FolderEntry>> listing = ListOrNothing(blobs, shards);
  SK_RETURN_IF_ERROR(listing.status());
  std::vector<const v1::ShardFile*> files = UnlistedFiles(manifest, *listing);
  const size_t lacking = std::max<size_t>(files.size(), 1);
  const size_t count = manifest.files_size();
  const size_t sampled = std::min(count, most_sizes);
  for (size_t i = 0; i < sampled; ++i) {
    files.push_back(&manifest.files(static_cast<int>(i * count / sampled)));
  }
  for (const v1::ShardFile* file : files) {
    const std::string name = ShardFileName(file->rank(), file->index());
    const std::string path = JoinPath(shards, name);
    const absl::StatusOr<uint64_t> size = [&]() -> absl::StatusOr<uint64_t> {
      const FolderEntry* entry = FindEntry(*listing, name);
      if (entry != nullptr && entry->info) return entry->info->size;
      SK_ASSIGN_OR_RETURN(auto opened, OpenShardFile(blobs, path, ReadPatience(manifest.commit())));
      return opened->size();
    }();
    if (absl::IsNotFound(size.status())) {
      return FileMissing(absl::StrCat(Printable(shards), " lacks ", lacking, " of its ",
                                      Counted(count, "file"), ", such as ", name));
    }
    SK_RETURN_IF_ERROR(size.status());
    if (!HasValidSizes(*file) || *size != FileBytes(*file)) {
      return Damaged(Printable(path), " has the wrong size, ", Counted(*size, "byte"));
    }
  }
  if (!manifest.side_files().empty()) {
    SK_RETURN_IF_ERROR(MissingAsDamage(OpenSideFilePack(blobs, folder, manifest).status()));
  }
  const auto is_mark = [](const FolderEntry& entry) { return entry.name == kDamagedName; };
  if (std::none_of(listing->begin(), listing->end(), is_mark) ||
      absl::IsNotFound(blobs.OpenFile(JoinPath(shards, kDamagedName)).status())) {
    return absl::OkStatus();
  }
  return NeedingNoMark(
      Damaged(Printable(folder),
              " was found damaged when it was read; `shardkeep verify` checks it again"));
}

absl::StatusOr<SideFileContents> ReadCheckedSideFiles(BlobStore& blobs, const std::string& folder,
                                                      const v1::Manifest& manifest) {
  absl::StatusOr<SideFileContents> contents = ReadSideFilePack(blobs, folder, manifest);
  if (!absl::IsNotFound(contents.status())) return contents;
  const absl::StatusOr<v1::Commit> now = PeekCommit(blobs, folder);
  if (now.ok() && now->id() == manifest.commit().id()) return MissingAsDamage(contents.status());
  return absl::NotFoundError(Printable(folder) + " was removed or replaced while it was read");
}

absl::Status FileMissing(absl::string_view message) { return NeedingNoMark(Damaged(message)); }

bool DeservesDamageMark(const absl::Status& error) {
  return absl::IsDataLoss(error) && !error.GetPayload(kNeedsNoMarkPayload);
}

void MarkDamaged(BlobStore& blobs, const std::string& folder, const std::string& id, bool damaged) {
  const std::string mark = JoinPath(JoinPath(folder, ShardsFolderName(id)), kDamagedName);
  (damaged ? blobs.CreateFile(mark, 0, Readers::kAll).status() : blobs.RemoveFile(mark))
      .IgnoreError();
  if (damaged) SuspectSharedFiles(blobs, folder, id);
}

void SuspectSharedFiles(BlobStore& blobs, const std::string& folder, const std::string& id) {
  const absl::StatusOr<v1::Manifest> manifest = ReadManifest(blobs, folder);
  if (!manifest.ok() || manifest->commit().id() != id) return;
  std::set<absl::string_view> origins;
  for (const v1::ShardFile& file : manifest->files()) {
    if (!file.content_hash().empty()) origins.insert(OriginOf(id, file));
  }
  for (const absl::string_view origin : origins) {
    const std::string record = JoinPath(ParentPath(folder), DamagedOriginName(std::string(origin)));
    blobs.CreateFile(record, 0, Readers::kAll).IgnoreError();
  }
}

}  // namespace shardkeep
