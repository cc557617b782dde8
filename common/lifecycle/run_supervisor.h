// What the coordinator does for a run, beside the saves and loads themselves.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_RUN_SUPERVISOR_H_
#define SHARDKEEP_COMMON_LIFECYCLE_RUN_SUPERVISOR_H_

#include <atomic>
#include <set>
#include <string>
#include <vector>

#include "common/lifecycle/run_cache.h"
#include "common/lifecycle/run_manager.h"
#include "server/base/executor.h"
#include "server/catalog/run_index.h"

namespace shardkeep {

// Thread-safe. Paths have no symbolic links.
class RunSupervisor {
 public:
  // All three must outlive it, and the executor must have run its last task before it goes.
  RunSupervisor(RootedFileSystem& storage, Catalog& catalog, Executor& executor);
  // Takes back its contact files.
  ~RunSupervisor();

  PathLocks& locks() { return locks_; }
  const RunIndex& index() const { return index_; }
  const RunManager& manager() const { return manager_; }

  // From now on, each run that is saved into or loaded from gets this in its contact file.
  void SetContact(v1::Contact contact);

  // For the start of a save or a load of the checkpoint `path`. A load adds to the contacts and
  // does not replace them: it may be an evaluation beside the job that saves.
  void BeforeSave(const std::string& path, const std::string& launch);
  void BeforeLoad(const std::string& path) { LeaveContact(path, /*replace=*/false); }

  // JudgeDivergence, for a manifest that is about to be committed to `path`.
  std::string Judge(const std::string& path, v1::Manifest& manifest);

  // Applies the run's retention, and returns warnings for the job. A removal that takes long goes
  // on in the background, and the job's next save gets its warnings.
  std::vector<std::string> AfterCommit(const NewCommit& commit);

  // Checkpoints that the retention removed, and the times that it failed.
  uint64_t pruned() const { return pruned_; }
  uint64_t prune_failures() const { return prune_failures_; }

 private:
  void LeaveContact(const std::string& path, bool replace);
  // ListRunQuickly, from what `cache` has of all checkpoints but `changed`.
  absl::StatusOr<std::vector<Listed>> Relist(RunCache& cache, const std::string& changed);
  // `since` is the time of the launch's commit before this one.
  void Prune(const NewCommit& commit, const v1::Retention& retention, absl::Time since,
             RunCache& cache);
  std::string Complain(std::string warning);

  RootedFileSystem& storage_;
  Executor& executor_;
  PathLocks locks_;
  const RunIndex index_;
  const RunManager manager_;
  RunCaches caches_;
  std::atomic<uint64_t> pruned_ = 0;
  std::atomic<uint64_t> prune_failures_ = 0;

  absl::Mutex mu_;
  std::optional<v1::Contact> contact_ ABSL_GUARDED_BY(mu_);
  // The runs that have been given it.
  std::set<std::string> contacted_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_RUN_SUPERVISOR_H_
