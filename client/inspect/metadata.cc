#include "shardkeep/metadata.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/match.h"
#include "client/inspect/describe.h"
#include "common/base/status.h"
#include "common/format/checkpoint.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/storage/path.h"

namespace shardkeep {
namespace {

bool HasShards(Storage& storage, const std::string& folder) {
  const std::vector<FolderEntry> listing =
      storage.List(folder).value_or(std::vector<FolderEntry>());
  return std::any_of(listing.begin(), listing.end(), [](const FolderEntry& entry) {
    return absl::StartsWith(entry.name, ShardsFolderName(""));
  });
}

// Empty if `folder` is not a checkpoint and never was going to be one.
std::optional<ListedCheckpoint> Examine(Storage& storage, const std::string& folder) {
  if (storage.KindOf(folder).value_or(FileKind::kOther) != FileKind::kFolder) return std::nullopt;
  const absl::StatusOr<v1::Manifest> manifest = ReadManifest(storage, folder);
  ListedCheckpoint listed;
  listed.info.path = folder;
  listed.status = manifest.ok() ? CheckTree(manifest->structure()) : manifest.status();
  if (absl::IsNotFound(listed.status)) {
    if (!HasShards(storage, folder)) return std::nullopt;
    listed.status = absl::NotFoundError("its save is under way, or was never committed");
  }
  if (!listed.status.ok()) return listed;
  const v1::Structure& structure = manifest->structure();
  listed.info = DescribeCommit(folder, manifest->commit(), structure.world_size());
  for (const v1::Entry& entry : structure.entries()) {
    const v1::LeafKind kind = structure.groups(static_cast<int>(entry.group())).kind();
    if (kind == v1::LEAF_KIND_TENSOR) ++listed.tensor_count;
  }
  listed.total_bytes = TotalFileBytes(*manifest);
  return listed;
}

}  // namespace

absl::StatusOr<Metadata> ReadMetadata(absl::string_view path) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(path));
  SK_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(LocalStorage(), clean));
  return Describe(clean, checkpoint.manifest());
}

absl::StatusOr<std::vector<ListedCheckpoint>> ListCheckpoints(absl::string_view run) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(run));
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, LocalStorage().List(clean));
  std::vector<ListedCheckpoint> checkpoints;
  for (const FolderEntry& entry : listing) {
    if (auto listed = Examine(LocalStorage(), JoinPath(clean, entry.name))) {
      checkpoints.push_back(*std::move(listed));
    }
  }
  const auto order = [](const ListedCheckpoint& c) {
    return std::tuple(c.status.ok(), c.info.step, c.info.committed_at);
  };
  std::stable_sort(checkpoints.begin(), checkpoints.end(),
                   [&](const auto& a, const auto& b) { return order(a) < order(b); });
  return checkpoints;
}

}  // namespace shardkeep
