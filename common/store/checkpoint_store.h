// The upper of a storage back end's two interfaces: what a store promises about whole checkpoints.
//
// A save is a transaction. The coordinator calls Begin, the ranks write their shard files through
// blobs(), and the coordinator calls Commit or Abort. Any process may freeze or die between any two
// steps, beside any other process, and the promises below must still hold. tests/store checks them.
//
// Every back end uses the names of common/format/names.h, so a plain copy of a checkpoint's files
// from one store to another is a checkpoint.
#ifndef SHARDKEEP_COMMON_STORE_CHECKPOINT_STORE_H_
#define SHARDKEEP_COMMON_STORE_CHECKPOINT_STORE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// A save that has begun.
struct PendingCheckpoint {
  std::string path;
  // Names the save's shard files, and becomes the id of the checkpoint.
  std::string id;
  // The ids of the sets of shard files that were at `path` before this save began.
  std::vector<std::string> earlier_ids = {};
  // When the save began, by the store's clock.
  absl::Time begun_at = absl::InfinitePast();
};

// A name directly in a run that may hold a checkpoint.
struct RunEntry {
  std::string path;
  // True if the name is an alias, such as a symbolic link.
  bool is_link = false;
  // The reason why the alias cannot be followed, if it cannot.
  absl::Status link_error = {};
};

// Something that a failed save, an interrupted removal or an interrupted write has left behind.
struct Leftover {
  std::string path;
  // The path to lock against saves and loads while the leftover is removed.
  std::string owner;
  // The id of the shard files, or empty if the leftover is something else.
  std::string id = {};
  uint64_t bytes = 0;
  // The time of the last change to any part of the leftover.
  absl::Time changed_at = {};
  // False if the leftover may be a checkpoint that has only lost its manifest.
  bool is_garbage = true;
  // False if the leftover is certain not to belong to a save that is still under way.
  bool may_be_in_use = true;
  // Tells a person what the leftover is.
  std::string reason = {};
};

// Thread-safe. Open, List and the two version methods take any path from CleanPath. The methods
// that change something take a path from Resolve.
class CheckpointStore {
 public:
  virtual ~CheckpointStore() = default;

  virtual BlobStore& blobs() = 0;

  // Returns the one name that all aliases of `path` share. The path need not exist.
  //   PermissionDenied: the path is outside the roots.
  virtual absl::StatusOr<std::string> Resolve(const std::string& path) = 0;
  // Returns the resolved folders to which this store is confined, sorted.
  virtual const std::vector<std::string>& roots() const = 0;

  // The methods that save a checkpoint.

  // Prepares for the ranks to write the shard files `id`. A checkpoint that is at `path` stays
  // loadable. After an error, the caller must call Abort.
  virtual absl::StatusOr<PendingCheckpoint> Begin(const std::string& path,
                                                  const std::string& id) = 0;
  // Takes over a save that a dead process had begun. Returns nothing if it cannot be committed.
  virtual absl::StatusOr<std::optional<PendingCheckpoint>> Resume(const std::string& path,
                                                                  const std::string& id) = 0;

  // Atomically and durably makes `manifest` the checkpoint at the save's path. Saves to that path
  // that had begun earlier can no longer commit: the result has their ids, for the caller to Abort.
  // The files of a replaced checkpoint also stay until the caller aborts its id.
  //   Aborted:            the save has been fenced.
  //   AlreadyExists:      the path holds a pinned checkpoint.
  //   FailedPrecondition: a shard file that the manifest lists is missing.
  //   Unknown:            the manifest may be in place, and may or may not be durable.
  // After any error but Unknown, the manifest is not in place and never will be.
  virtual absl::StatusOr<std::vector<std::string>> Commit(const PendingCheckpoint& save,
                                                          const v1::Manifest& manifest) = 0;
  // Makes the checkpoint `id`, which the caller has found in place, durable. The process that
  // committed it may have died before doing so. This may also remove the markers that the commit
  // would have removed, and it takes any path that List has returned. May return NotFound if the
  // checkpoint is gone.
  virtual absl::Status Confirm(const std::string& path, const std::string& id) = 0;

  // Fences the save `id`: ensures that it cannot commit after this call, if it has not committed
  // already.
  virtual absl::Status Fence(const std::string& path, const std::string& id) = 0;
  // Fences the save `id` and removes its files, unless it is the checkpoint at `path`.
  virtual absl::Status Abort(const std::string& path, const std::string& id) = 0;

  // The methods that read checkpoints.

  // Returns the manifest of the checkpoint at `path`. The errors are those of DecodeManifest, and:
  //   NotFound: nothing is committed there.
  //   DataLoss: the files of a committed checkpoint are there without their manifest.
  virtual absl::StatusOr<v1::Manifest> Open(const std::string& path) = 0;
  // Returns the entries of `run`, sorted by path. Returns NotFound, or no entries, for a new run.
  virtual absl::StatusOr<std::vector<RunEntry>> List(const std::string& run) = 0;

  // These return opaque texts, on which the catalog keys its summaries. Version changes when the
  // manifest does. ShardsVersion changes when a file is added to or removed from the shard files
  // `id`.
  virtual std::string Version(const std::string& path) = 0;
  virtual std::string ShardsVersion(const std::string& path, const std::string& id) = 0;

  // The methods that protect a checkpoint.

  // Durably keeps the checkpoint from being replaced or removed.
  //   NotFound: there is no checkpoint to pin.
  //   Aborted:  the checkpoint is being replaced or removed.
  virtual absl::Status Pin(const std::string& path) = 0;
  virtual absl::Status Unpin(const std::string& path) = 0;
  virtual bool IsPinned(const std::string& path) = 0;
  // Returns the AlreadyExists error that Commit would return for a pinned checkpoint, so that a
  // save can fail before it writes anything.
  virtual absl::Status CheckReplaceable(const std::string& path) = 0;
  // Stops the removals that have not seen the lease that the caller has just placed (see leases.h).
  // Returns NotFound if a removal has already taken the checkpoint.
  virtual absl::Status ConfirmLease(const std::string& path) = 0;

  // The methods that remove things. They never remove a file that Shardkeep did not write.

  // Atomically removes the checkpoint `id`, and then the shard files `shard_ids` and the copies of
  // its side files (see side_files.h). `id` is empty if the manifest is damaged or absent.
  //   Aborted: the checkpoint is pinned, leased or replaced by now. Nothing is lost.
  virtual absl::Status Remove(const std::string& path, const std::string& id,
                              const std::vector<std::string>& shard_ids) = 0;
  // Returns true if a removal took the manifest at `path` and was interrupted after that.
  virtual bool IsPartlyRemoved(const std::string& path) = 0;

  // Returns the shard files at `path` that its manifest does not name. Fails if a manifest is there
  // and cannot be read, since it may name any of them.
  virtual absl::StatusOr<std::vector<Leftover>> FindLeftovers(const std::string& path) = 0;
  // Returns the temporary files and unfinished uploads of `run`, and the empty folders in it that
  // `is_ours` accepts.
  virtual absl::StatusOr<std::vector<Leftover>> FindRunLeftovers(
      const std::string& run, absl::FunctionRef<bool(const std::string& path)> is_ours) = 0;
  // Fences the save that the leftover belongs to, if any, and removes the leftover.
  virtual absl::Status RemoveLeftover(const Leftover& leftover) = 0;
  // Removes the markers of the back end's own protocol that a crash has left beside a checkpoint.
  virtual absl::Status Tidy(const std::string& path) = 0;
};

// Returns the ids of all sets of shard files at `path`, whether they are committed or not.
absl::StatusOr<std::vector<std::string>> ShardIds(BlobStore& blobs, const std::string& path);

// Returns the manifest at `path`, or nothing if the path certainly holds no Shardkeep checkpoint.
// Returns an error if that is in doubt.
absl::StatusOr<std::optional<v1::Manifest>> CurrentManifest(BlobStore& blobs,
                                                            const std::string& path);

// Returns true if `path` holds a checkpoint of any format, readable or not.
bool HasMetadata(BlobStore& blobs, const std::string& path);

// The errors that every back end gives for these cases. `shards` is the save's shards folder.
absl::Status SaveWasFenced(const std::string& shards);
absl::Status HoldsPinnedCheckpoint();
absl::Status RemovalWasOvertaken();

// Returns true if the resolved `path` has no parent, or is a root whose parent the store may not
// touch.
bool IsOutermostRoot(const CheckpointStore& store, const std::string& path);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_CHECKPOINT_STORE_H_
