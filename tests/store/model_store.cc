#include "tests/store/model_store.h"

#include <set>

#include "common/base/status.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/leases.h"
#include "common/store/location.h"
#include "common/store/side_files.h"
#include "tests/store/model_blobs.h"

namespace shardkeep {
namespace {

struct Medium {
  struct Checkpoint {
    // Stays set if someone deletes the manifest behind the store's back.
    std::string committed_id;
    std::set<std::string> pending_ids;
    bool is_pinned = false;
    bool is_being_removed = false;
  };

  ModelBucket bucket;
  std::map<std::string, Checkpoint> checkpoints;
};

// Only `blobs_` runs the hook, so other processes cannot come between two uses of `direct_`.
class ModelStore : public CheckpointStore {
  using Change = SimulatedBackEnd::Change;

 public:
  ModelStore(Medium& medium, std::string root, BackEnd::Hook hook)
      : medium_(medium),
        roots_{std::move(root)},
        blobs_(medium.bucket, std::move(hook)),
        direct_(medium.bucket) {}

  BlobStore& blobs() override { return blobs_; }
  absl::StatusOr<std::string> Resolve(const std::string& path) override {
    if (IsWithin(path, roots_[0])) return path;
    return absl::PermissionDeniedError(path + " is outside the roots");
  }
  const std::vector<std::string>& roots() const override { return roots_; }

  absl::StatusOr<PendingCheckpoint> Begin(const std::string& path, const std::string& id) override {
    SK_RETURN_IF_ERROR(blobs_.Before(Op::kCreate, path));
    PendingCheckpoint save{path, id, *ShardIds(direct_, path),
                           absl::FromUnixNanos(medium_.bucket.changes)};
    At(path).pending_ids.insert(id);
    // The ranks wait until they can see the prefix of their files.
    medium_.bucket.Set(Marker(path, id), "");
    medium_.bucket.Tell({Change::kBegun, "begins " + Shards(path, id), path, id});
    return save;
  }

  absl::StatusOr<std::optional<PendingCheckpoint>> Resume(const std::string& path,
                                                          const std::string& id) override {
    SK_RETURN_IF_ERROR(blobs_.Before(Op::kStat, path));
    if (!At(path).pending_ids.contains(id)) return std::nullopt;
    return PendingCheckpoint{path, id, *ShardIds(direct_, path)};
  }

  absl::StatusOr<std::vector<std::string>> Commit(const PendingCheckpoint& save,
                                                  const v1::Manifest& manifest) override {
    const std::string key = JoinPath(save.path, kManifestName);
    SK_RETURN_IF_ERROR(blobs_.Before(Op::kPublish, key));
    Medium::Checkpoint& checkpoint = At(save.path);
    if (!checkpoint.pending_ids.contains(save.id)) return absl::AbortedError("it has been fenced");
    if (!UnlistedFiles(manifest, *direct_.List(Shards(save.path, save.id))).empty()) {
      return absl::FailedPreconditionError("a shard file is missing");
    }
    SK_RETURN_IF_ERROR(CheckReplaceable(save.path));
    checkpoint.pending_ids.erase(save.id);
    std::vector<std::string> fenced = save.earlier_ids;
    std::erase_if(fenced, [&](const std::string& id) { return !checkpoint.pending_ids.erase(id); });
    checkpoint.committed_id = save.id;
    checkpoint.is_being_removed = false;
    medium_.bucket.Erase(Marker(save.path, save.id));
    medium_.bucket.Set(key, EncodeManifest(manifest));
    medium_.bucket.Tell({Change::kCommitted, "commits " + key, save.path});
    if (!blobs_.Before(Op::kPublished, key).ok()) return absl::UnknownError("the reply was lost");
    return fenced;
  }

  absl::Status Confirm(const std::string& path, const std::string& /*id*/) override {
    return blobs_.Before(Op::kStat, path);
  }

  absl::Status Fence(const std::string& path, const std::string& id) override {
    SK_RETURN_IF_ERROR(blobs_.Before(Op::kRemove, path));
    At(path).pending_ids.erase(id);
    return absl::OkStatus();
  }

  absl::Status Abort(const std::string& path, const std::string& id) override {
    SK_RETURN_IF_ERROR(Fence(path, id));
    if (At(path).committed_id == id) return absl::OkStatus();
    for (const std::string& key : medium_.bucket.KeysUnder(Shards(path, id))) {
      const absl::string_view name = BaseName(key);
      if (!BelongsInShardsFolder(name) && name != kPendingName) continue;
      if (absl::Status removed = blobs_.RemoveFile(key); !absl::IsNotFound(removed)) {
        SK_RETURN_IF_ERROR(removed);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<v1::Manifest> Open(const std::string& path) override {
    SK_RETURN_IF_ERROR(blobs_.Before(Op::kOpen, path));
    if (HasLostManifest(path)) return Damaged(path, " has lost its manifest");
    return ReadManifest(direct_, path);
  }

  absl::StatusOr<std::vector<RunEntry>> List(const std::string& run) override {
    SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, blobs_.List(run));
    std::vector<RunEntry> entries;
    for (const FolderEntry& entry : listing) {
      if (entry.kind == FileKind::kFolder) entries.push_back({JoinPath(run, entry.name)});
    }
    return entries;
  }

  std::string Version(const std::string& path) override {
    return direct_.Stat(JoinPath(path, kManifestName)).value_or(FileInfo{}).version;
  }
  std::string ShardsVersion(const std::string& path, const std::string& id) override {
    return absl::StrCat(";", medium_.bucket.KeysUnder(Shards(path, id)).size());
  }

  absl::Status Pin(const std::string& path) override {
    SK_RETURN_IF_ERROR(blobs_.Before(Op::kCreate, path));
    SK_RETURN_IF_ERROR(ConfirmLease(path));
    At(path).is_pinned = true;
    return absl::OkStatus();
  }
  absl::Status Unpin(const std::string& path) override {
    At(path).is_pinned = false;
    return absl::OkStatus();
  }
  bool IsPinned(const std::string& path) override { return At(path).is_pinned; }
  absl::Status CheckReplaceable(const std::string& path) override {
    return IsPinned(path) ? absl::AlreadyExistsError("it is pinned") : absl::OkStatus();
  }
  absl::Status ConfirmLease(const std::string& path) override {
    return direct_.KindOf(JoinPath(path, kManifestName)).status();
  }

  absl::Status Remove(const std::string& path, const std::string& id,
                      const std::vector<std::string>& shard_ids) override {
    SK_RETURN_IF_ERROR(blobs_.Before(Op::kRemove, path));
    const auto entries = direct_.List(path).value_or(std::vector<FolderEntry>());
    const v1::Manifest manifest = ReadManifest(direct_, path).value_or(v1::Manifest());
    if (IsPinned(path) || !LiveLeases(direct_, path, entries, ExpiredLeases::kRemove).empty() ||
        manifest.commit().id() != id) {
      return absl::AbortedError("it has been pinned, leased or replaced");
    }
    At(path).committed_id.clear();
    At(path).is_being_removed = true;
    direct_.RemoveFile(JoinPath(path, kManifestName)).IgnoreError();
    for (const std::string& one : shard_ids) SK_RETURN_IF_ERROR(Abort(path, one));
    SK_RETURN_IF_ERROR(RemoveSideFileCopies(blobs_, path, manifest.side_files()));
    At(path).is_being_removed = false;
    return absl::OkStatus();
  }
  bool IsPartlyRemoved(const std::string& path) override { return At(path).is_being_removed; }

  absl::StatusOr<std::vector<Leftover>> FindLeftovers(const std::string& path) override {
    SK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, ShardIds(blobs_, path));
    SK_RETURN_IF_ERROR(CurrentManifest(direct_, path).status());
    std::vector<Leftover> leftovers;
    for (const std::string& id : ids) {
      const bool is_committed = id == At(path).committed_id;
      if (is_committed && !HasLostManifest(path)) continue;
      Leftover& leftover = leftovers.emplace_back(Leftover{Shards(path, id), path, id});
      leftover.is_garbage = !is_committed;
      leftover.may_be_in_use = At(path).pending_ids.contains(id);
      for (const std::string& key : medium_.bucket.KeysUnder(leftover.path)) {
        const FileInfo info = *direct_.Stat(key);
        leftover.bytes += info.size;
        leftover.changed_at = std::max(leftover.changed_at, info.changed_at);
      }
    }
    return leftovers;
  }

  // A bucket has no temporary files, no empty folders and no markers to tidy.
  std::vector<Leftover> FindRunLeftovers(
      const std::string& /*run*/,
      absl::FunctionRef<bool(const std::string&)> /*is_ours*/) override {
    return {};
  }
  absl::Status Tidy(const std::string& /*path*/) override { return absl::OkStatus(); }
  absl::Status RemoveLeftover(const Leftover& leftover) override {
    return Abort(leftover.owner, leftover.id);
  }

 private:
  static std::string Shards(const std::string& path, const std::string& id) {
    return JoinPath(path, ShardsFolderName(id));
  }
  static std::string Marker(const std::string& path, const std::string& id) {
    return JoinPath(Shards(path, id), kPendingName);
  }
  Medium::Checkpoint& At(const std::string& path) { return medium_.checkpoints[path]; }
  bool HasLostManifest(const std::string& path) {
    return !At(path).committed_id.empty() && !HasMetadata(direct_, path);
  }

  Medium& medium_;
  const std::vector<std::string> roots_;
  ModelBlobs blobs_;
  ModelBlobs direct_;
};

// Every change is durable at once, so a power loss takes nothing away.
class ModelBackEnd : public SimulatedBackEnd {
 public:
  std::unique_ptr<Stores> Connect(Access access, Hook hook) override {
    return std::make_unique<Stores>(std::make_unique<ModelStore>(
        medium_, access == Access::kAnywhere ? "/" : root(), std::move(hook)));
  }
  std::vector<std::string> Walk(const std::string& folder) override {
    return medium_.bucket.KeysUnder(folder);
  }
  void SetObserver(Observer observer) override { medium_.bucket.observer = std::move(observer); }
  size_t unsynced_changes() const override { return 0; }
  std::unique_ptr<BackEnd> AfterPowerLoss(const Luck& /*luck*/) const override {
    auto copy = std::make_unique<ModelBackEnd>(*this);
    copy->SetObserver(nullptr);
    return copy;
  }
  void LosePower(const Luck& /*luck*/) override {}

 private:
  Medium medium_;
};

}  // namespace

std::unique_ptr<SimulatedBackEnd> NewModelBackEnd() { return std::make_unique<ModelBackEnd>(); }

}  // namespace shardkeep
