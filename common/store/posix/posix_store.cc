#include "common/store/posix/posix_store.h"

#include "absl/algorithm/container.h"
#include "common/base/status.h"
#include "common/format/names.h"
#include "common/store/location.h"
#include "common/store/lost_manifest.h"
#include "common/store/posix/checkpoint_folder.h"
#include "common/store/posix/leftovers.h"
#include "common/store/posix/lookup.h"
#include "common/store/posix/rooted_file_system.h"
#include "common/store/unused_shards.h"

namespace shardkeep {
namespace {

class PosixStore : public CheckpointStore {
 public:
  explicit PosixStore(FileSystem& files) : files_(files), roots_{"/"} {}
  explicit PosixStore(std::unique_ptr<RootedFileSystem> rooted)
      : rooted_(std::move(rooted)), files_(*rooted_), roots_(rooted_->roots()) {}

  BlobStore& blobs() override { return files_; }
  absl::StatusOr<std::string> Resolve(const std::string& path) override {
    return files_.Resolve(path);
  }
  const std::vector<std::string>& roots() const override { return roots_; }

  absl::StatusOr<PendingCheckpoint> Begin(const std::string& path, const std::string& id) override {
    PendingCheckpoint save{path, id};
    SK_ASSIGN_OR_RETURN(save.earlier_ids, ShardIds(files_, path));
    const CheckpointFolder folder = At(path);
    SK_RETURN_IF_ERROR(folder.Begin(id));
    if (const auto made = files_.Stat(folder.ShardsPath(id)); made.ok()) {
      save.begun_at = made->changed_at;
    }
    return save;
  }

  absl::StatusOr<std::optional<PendingCheckpoint>> Resume(const std::string& path,
                                                          const std::string& id) override {
    if (!At(path).IsPending(id)) return std::nullopt;
    SK_ASSIGN_OR_RETURN(std::vector<std::string> earlier_ids, ShardIds(files_, path));
    return PendingCheckpoint{path, id, std::move(earlier_ids)};
  }

  absl::StatusOr<std::vector<std::string>> Commit(const PendingCheckpoint& save,
                                                  const v1::Manifest& manifest) override {
    const CheckpointFolder folder = At(save.path);
    SK_RETURN_IF_ERROR(folder.Commit(manifest, save.earlier_ids));
    std::vector<std::string> fenced = save.earlier_ids;
    std::erase_if(fenced, [&](const std::string& id) { return !folder.IsAbandoned(id); });
    return fenced;
  }

  absl::Status Confirm(const std::string& path, const std::string& id) override {
    absl::Status confirmed = At(path).Confirm(id);
    if (confirmed.ok()) return confirmed;
    absl::Status found = files_.KindOf(path).status();
    return absl::IsNotFound(found) ? found : confirmed;
  }

  absl::Status Fence(const std::string& path, const std::string& id) override {
    return At(path).Fence(id);
  }
  absl::Status Abort(const std::string& path, const std::string& id) override {
    return At(path).Abort(id);
  }

  absl::StatusOr<v1::Manifest> Open(const std::string& path) override {
    return FindManifest(files_, path);
  }
  absl::StatusOr<std::vector<RunEntry>> List(const std::string& run) override {
    return posix::ListRunFolder(files_, run);
  }
  std::string Version(const std::string& path) override {
    return VersionOf(JoinPath(path, kManifestName));
  }
  std::string ShardsVersion(const std::string& path, const std::string& id) override {
    return VersionOf(JoinPath(path, ShardsFolderName(id)));
  }

  absl::Status Pin(const std::string& path) override { return At(path).Pin(); }
  absl::Status Unpin(const std::string& path) override { return At(path).Unpin(); }
  bool IsPinned(const std::string& path) override {
    return files_.KindOf(JoinPath(path, kPinName)).ok();
  }
  absl::Status CheckReplaceable(const std::string& path) override {
    return At(path).CheckReplaceable();
  }
  absl::Status ConfirmLease(const std::string& path) override { return At(path).ConfirmLease(); }

  absl::Status Remove(const std::string& path, const std::string& id,
                      const std::vector<std::string>& shard_ids) override {
    return At(path).Remove(id, shard_ids);
  }
  bool IsPartlyRemoved(const std::string& path) override { return At(path).IsPartlyRemoved(); }

  absl::StatusOr<std::vector<Leftover>> FindLeftovers(const std::string& path) override {
    return FindUnusedShards(*this, path);
  }

  absl::StatusOr<std::vector<Leftover>> FindRunLeftovers(
      const std::string& run, absl::FunctionRef<bool(const std::string&)> is_ours) override {
    const auto entries = files_.List(run).value_or(std::vector<FolderEntry>());
    std::vector<Leftover> leftovers = posix::FindDrafts(files_, run, entries);
    for (const FolderEntry& entry : entries) {
      const std::string path = JoinPath(run, entry.name);
      if (entry.kind != FileKind::kFolder || !is_ours(path) || !At(path).IsSpent()) continue;
      const absl::StatusOr<FileInfo> info = files_.Stat(path);
      if (!info.ok()) continue;
      leftovers.push_back({.path = path,
                           .owner = path,
                           .changed_at = info->changed_at,
                           .reason = "an empty folder, as a failed save leaves"});
    }
    return leftovers;
  }

  absl::Status RemoveLeftover(const Leftover& leftover) override {
    if (IsDraftName(BaseName(leftover.path))) return files_.RemoveFile(leftover.path);
    const CheckpointFolder folder = At(leftover.owner);
    if (!leftover.id.empty()) SK_RETURN_IF_ERROR(folder.Abort(leftover.id));
    return folder.RemoveIfSpent();
  }

  absl::Status Tidy(const std::string& path) override { return At(path).Tidy(); }

 private:
  // For a path outside the roots, every call of the folder fails with PermissionDenied.
  CheckpointFolder At(const std::string& path) {
    const auto root = absl::c_find_if(roots_, [&](auto& one) { return IsWithin(path, one); });
    return {files_, path, root == roots_.end() ? path : *root};
  }

  std::string VersionOf(const std::string& path) {
    const absl::StatusOr<FileInfo> info = files_.Stat(path);
    return info.ok() ? info->version : "-";
  }

  const std::unique_ptr<RootedFileSystem> rooted_;
  FileSystem& files_;
  const std::vector<std::string> roots_;
};

}  // namespace

std::unique_ptr<CheckpointStore> OpenPosixStore(FileSystem& files) {
  return std::make_unique<PosixStore>(files);
}

absl::StatusOr<std::unique_ptr<CheckpointStore>> OpenPosixStore(
    FileSystem& files, const std::vector<std::string>& roots) {
  SK_ASSIGN_OR_RETURN(auto rooted, RootedFileSystem::Create(files, roots));
  return std::make_unique<PosixStore>(std::move(rooted));
}

}  // namespace shardkeep
