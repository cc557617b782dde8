#include "common/store/object/object_store.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/leases.h"
#include "common/store/location.h"
#include "common/store/lost_manifest.h"
#include "common/store/object/object_folder.h"
#include "common/store/object/rooted_objects.h"
#include "common/store/unused_shards.h"

namespace shardkeep {
namespace {

// What a listing of a run has seen of one folder in it.
struct FolderSurvey {
  // True if the folder has a manifest, shards, or anything that Shardkeep did not write.
  bool has_contents = false;
  // True if it has objects that Tidy removes, other than a tombstone.
  bool has_markers = false;
  absl::Time changed_at = absl::InfinitePast();
};

// Lists the run's objects at every depth, so that the tombstones of any number of removed
// checkpoints cost no request each. A folder that fills the rest of a page is not listed further.
absl::StatusOr<std::map<std::string, FolderSurvey>> SurveyRun(Objects& objects,
                                                              const std::string& run) {
  std::map<std::string, FolderSurvey> folders;
  ListQuery query{JoinPath(run, ""), /*recursive=*/true};
  for (bool is_first = true;; is_first = false) {
    SK_ASSIGN_OR_RETURN(const ListPage page, objects.List(query));
    if (is_first && page.objects.empty() && page.next.empty() && ParentPath(run) != run) {
      return absl::NotFoundError(Printable(run) + " does not exist");
    }
    query.after.clear();
    for (const ObjectInfo& object : page.objects) {
      query.after.clear();
      const absl::string_view rest = absl::string_view(object.path).substr(query.prefix.size());
      const std::pair<absl::string_view, absl::string_view> names =
          absl::StrSplit(rest, absl::MaxSplits('/', 1));
      const absl::string_view name = names.second;
      if (name.empty() || !IsFileName(names.first)) continue;
      const std::string path = JoinPath(run, names.first);
      FolderSurvey& folder = folders[path];
      folder.changed_at = std::max(folder.changed_at, object.modified_at);
      const bool is_marker = IsClaimName(name) || AbandonedMarkId(name) || ScoreFileId(name) ||
                             ParseLeaseName(name) || name == kPinName;
      folder.has_markers |= is_marker;
      folder.has_contents |=
          !is_marker && (name != kManifestName || object.size != kTombstoneBytes);
      // This text sorts after the folder's other names, because '~' is the last printable
      // character.
      if (folder.has_contents) query.after = std::max(JoinPath(path, "~"), object.path);
    }
    if (page.next.empty()) return folders;
    query.token = query.after.empty() ? page.next : "";
  }
}

class ObjectStore : public CheckpointStore {
 public:
  ObjectStore(std::unique_ptr<Objects> objects, std::optional<std::vector<std::string>> roots)
      : is_confined_(roots.has_value()),
        roots_(std::move(roots).value_or(std::vector<std::string>())),
        objects_(is_confined_ ? ConfineObjects(std::move(objects), roots_) : std::move(objects)) {}

  BlobStore& blobs() override { return blobs_; }
  absl::StatusOr<std::string> Resolve(const std::string& path) override {
    if (is_confined_) SK_RETURN_IF_ERROR(CheckWithinRoots(path, roots_));
    return path;
  }
  const std::vector<std::string>& roots() const override { return roots_; }

  absl::StatusOr<PendingCheckpoint> Begin(const std::string& path, const std::string& id) override {
    return At(path).Begin(id);
  }
  absl::StatusOr<std::optional<PendingCheckpoint>> Resume(const std::string& path,
                                                          const std::string& id) override {
    return At(path).Resume(id);
  }
  absl::StatusOr<std::vector<std::string>> Commit(const PendingCheckpoint& save,
                                                  const v1::Manifest& manifest) override {
    return At(save.path).Commit(save, manifest);
  }
  absl::Status Confirm(const std::string& path, const std::string& id) override {
    return At(path).Confirm(id);
  }
  absl::Status Fence(const std::string& path, const std::string& id) override {
    return At(path).Fence(id);
  }
  absl::Status Abort(const std::string& path, const std::string& id) override {
    return At(path).Abort(id);
  }

  absl::StatusOr<v1::Manifest> Open(const std::string& path) override {
    return FindManifest(blobs_, path);
  }

  absl::StatusOr<std::vector<RunEntry>> List(const std::string& run) override {
    SK_ASSIGN_OR_RETURN(const auto folders, SurveyRun(*objects_, run));
    std::vector<RunEntry> entries;
    for (const auto& [path, folder] : folders) {
      if (folder.has_contents) entries.push_back({path});
    }
    return entries;
  }

  std::string Version(const std::string& path) override {
    const absl::StatusOr<ManifestSlot::State> state = At(path).slot().Read();
    return state.ok() ? state->version : "-";
  }

  std::string ShardsVersion(const std::string& path, const std::string& id) override {
    const auto files = blobs_.List(JoinPath(path, ShardsFolderName(id)));
    if (!files.ok()) return "-";
    std::string all;
    for (const FolderEntry& file : *files) {
      absl::StrAppend(&all, file.name, "/", file.info ? file.info->version : "", "/");
    }
    return absl::StrCat(";", Hash64(all));
  }

  absl::Status Pin(const std::string& path) override { return At(path).Pin(); }
  absl::Status Unpin(const std::string& path) override {
    const absl::Status status = blobs_.RemoveFile(JoinPath(path, kPinName));
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }
  bool IsPinned(const std::string& path) override {
    return blobs_.Exists(JoinPath(path, kPinName)).value_or(false);
  }
  absl::Status CheckReplaceable(const std::string& path) override {
    SK_ASSIGN_OR_RETURN(const bool is_pinned, blobs_.Exists(JoinPath(path, kPinName)));
    return is_pinned && HasMetadata(blobs_, path) ? HoldsPinnedCheckpoint() : absl::OkStatus();
  }
  absl::Status ConfirmLease(const std::string& path) override {
    SK_ASSIGN_OR_RETURN(const ManifestSlot::State state, At(path).slot().Settle());
    if (state.has_manifest()) return absl::OkStatus();
    return absl::NotFoundError(Printable(path) + " has been removed");
  }

  absl::Status Remove(const std::string& path, const std::string& id,
                      const std::vector<std::string>& shard_ids) override {
    return At(path).Remove(id, shard_ids);
  }
  bool IsPartlyRemoved(const std::string& path) override {
    return At(path).slot().Read().value_or(ManifestSlot::State()).is_tombstone();
  }

  absl::StatusOr<std::vector<Leftover>> FindLeftovers(const std::string& path) override {
    return FindUnusedShards(*this, path);
  }

  absl::StatusOr<std::vector<Leftover>> FindRunLeftovers(
      const std::string& run, absl::FunctionRef<bool(const std::string&)> /*is_ours*/) override {
    SK_ASSIGN_OR_RETURN(std::vector<Leftover> leftovers, FindOrphanedUploads(run));
    const auto folders = SurveyRun(*objects_, run);
    if (absl::IsNotFound(folders.status())) return leftovers;
    SK_RETURN_IF_ERROR(folders.status());
    for (const auto& [path, folder] : *folders) {
      if (folder.has_contents || !folder.has_markers) continue;
      leftovers.push_back({.path = path,
                           .owner = path,
                           .changed_at = folder.changed_at,
                           .reason = "markers that a failed save or a removal has left"});
    }
    return leftovers;
  }

  absl::Status RemoveLeftover(const Leftover& leftover) override {
    const ObjectFolder folder = At(leftover.owner);
    if (leftover.id.empty()) return folder.Tidy();
    // The uploads may be in a committed checkpoint, which Abort leaves alone.
    if (leftover.reason == kOrphanedUploads) return folder.AbortUploads(leftover.id);
    return folder.Abort(leftover.id);
  }

  absl::Status Tidy(const std::string& path) override { return At(path).Tidy(); }

 private:
  static constexpr const char* kOrphanedUploads = "unfinished uploads of a save that has ended";

  ObjectFolder At(const std::string& path) { return {blobs_, checks_, path}; }

  // A rank that is killed, or that repeats a request, can leave an upload that no clean-up has
  // seen.
  absl::StatusOr<std::vector<Leftover>> FindOrphanedUploads(const std::string& run) {
    SK_ASSIGN_OR_RETURN(const std::vector<Upload> uploads, objects_->ListUploads(run));
    std::map<std::string, absl::Time> last_begun;
    for (const Upload& upload : uploads) {
      absl::Time& time = last_begun[ParentPath(upload.path)];
      time = std::max(time, upload.begun_at);
    }
    std::vector<Leftover> leftovers;
    for (const auto& [shards, time] : last_begun) {
      const std::optional<std::string> id = ShardsFolderId(BaseName(shards));
      const std::string owner = ParentPath(shards);
      if (!id || ParentPath(owner) != run) continue;
      SK_ASSIGN_OR_RETURN(const bool is_pending, At(owner).IsPending(*id));
      if (is_pending) continue;
      leftovers.push_back({.path = shards,
                           .owner = owner,
                           .id = *id,
                           .changed_at = time,
                           .may_be_in_use = false,
                           .reason = kOrphanedUploads});
    }
    return leftovers;
  }

  const bool is_confined_;
  const std::vector<std::string> roots_;
  const std::unique_ptr<Objects> objects_;
  ObjectBlobs blobs_{*objects_};
  ConditionChecks checks_{*objects_};
};

}  // namespace

std::unique_ptr<CheckpointStore> OpenObjectStore(std::unique_ptr<Objects> objects,
                                                 std::optional<std::vector<std::string>> roots) {
  if (roots) absl::c_sort(*roots);
  return std::make_unique<ObjectStore>(std::move(objects), std::move(roots));
}

}  // namespace shardkeep
