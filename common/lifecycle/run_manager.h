// Manages runs: listing, pinning, retention and removal. The coordinator does this for its callers.
// The `shardkeep` command does it in its own process if it is given no coordinator.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_RUN_MANAGER_H_
#define SHARDKEEP_COMMON_LIFECYCLE_RUN_MANAGER_H_

#include <functional>
#include <string>

#include "common/lifecycle/listing.h"
#include "common/lifecycle/path_locks.h"
#include "common/store/open_store.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep {

// A save that has just been committed.
struct NewCommit {
  std::string path;
  v1::Commit commit;
  // When the save began, by the store's clock.
  absl::Time begun_at = absl::InfinitePast();
};

// Thread-safe. operator.proto gives the contracts of the methods that take a request.
class RunManager {
 public:
  // ListRun, or a wrapper that caches its results. The `run` that it is given has no symbolic
  // links.
  using Lister = std::function<absl::StatusOr<std::vector<Listed>>(const std::string& run)>;

  // `stores` and `locks` must outlive the manager.
  RunManager(Stores& stores, PathLocks& locks, Lister list)
      : stores_(stores), locks_(locks), list_(std::move(list)) {}

  absl::StatusOr<v1::CheckpointsReply> ListCheckpoints(const v1::CheckpointsRequest& request) const;
  absl::StatusOr<v1::CheckpointSummary> SetPin(const v1::PinRequest& request) const;
  absl::StatusOr<v1::Retention> SetRetention(const v1::RetentionRequest& request) const;
  absl::StatusOr<v1::CleanupReply> Remove(const v1::RemoveRequest& request) const;
  absl::StatusOr<v1::CleanupReply> CollectGarbage(const v1::GarbageRequest& request) const;

  // Applies `retention` to the run of a new commit, and removes the shards of the saves that the
  // commit has overtaken. `listing` is the result of ListRunQuickly for the run. Prune examines
  // some of its checkpoints and updates them in place.
  v1::CleanupReply Prune(const NewCommit& commit, const v1::Retention& retention,
                         std::vector<Listed>& listing) const;

  // Removes the checkpoint or the unfinished save at `given` for a framework's own clean-up, unless
  // it is protected (see KeepProtected). The result is kNotOurs for anything that Shardkeep did not
  // write, once the run has a clean checkpoint in its place. The caller may then remove it.
  struct Discarded {
    enum { kRemoved, kSpared, kNotOurs } result;
    std::string reason = {};
  };
  absl::StatusOr<Discarded> Discard(const std::string& given) const;

 private:
  using Item = v1::CleanupReply::Item;

  absl::StatusOr<std::string> Resolve(const std::string& text) const;
  absl::StatusOr<std::vector<Listed>> ListAsRun(const std::string& run) const;
  // Calls `remove` if nothing in this process is using `path`, and records the result in `item`.
  void TryRemoval(const std::string& path, bool dry_run, absl::FunctionRef<absl::Status()> remove,
                  Item& item) const;
  // Removes the checkpoints that `retention` does not keep. `anchor` needs only its path, its
  // state and its id, and must not refer to an element of `listing`.
  void Retain(const v1::Retention& retention, const Listed& anchor, std::vector<Listed>& listing,
              v1::CleanupReply& reply) const;
  void Sweep(const std::string& path, absl::Time older_than, v1::CleanupReply& reply) const;

  Stores& stores_;
  PathLocks& locks_;
  const Lister list_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_RUN_MANAGER_H_
