// What the coordinator does for a run, beside the saves and loads themselves.
#ifndef SHARDKEEP_SERVER_RUNS_RUN_KEEPER_H_
#define SHARDKEEP_SERVER_RUNS_RUN_KEEPER_H_

#include <atomic>
#include <set>
#include <string>
#include <vector>

#include "common/run/upkeep.h"
#include "server/base/executor.h"
#include "server/runs/run_index.h"

namespace shardkeep {

// Thread-safe. Paths have no symbolic links.
class RunKeeper {
 public:
  // All three must outlive it, and the executor must have run its last task before it goes.
  RunKeeper(RootedStorage& storage, Catalog& catalog, Executor& executor);
  // Takes back its contact files.
  ~RunKeeper();

  Usage& usage() { return usage_; }
  const RunIndex& index() const { return index_; }
  const Upkeep& upkeep() const { return upkeep_; }

  // From now on, each run that is saved into or loaded from gets this in its contact file.
  void SetContact(v1::Contact contact);

  // For the start of a save or a load of the checkpoint `path`. A load adds to the contacts and
  // does not replace them: it may be an evaluation beside the job that saves.
  void BeforeSave(const std::string& path) { LeaveContact(path, /*replace=*/true); }
  void BeforeLoad(const std::string& path) { LeaveContact(path, /*replace=*/false); }

  // Applies the run's retention after the commit of `id`, and returns warnings for the job.
  // A removal that takes long goes on in the background.
  std::vector<std::string> AfterCommit(const std::string& path, const std::string& id);

  // Checkpoints that the retention removed, and the times that it failed.
  uint64_t pruned() const { return pruned_; }
  uint64_t prune_failures() const { return prune_failures_; }

 private:
  void LeaveContact(const std::string& path, bool replace);
  std::vector<std::string> Prune(const std::string& path, const std::string& id,
                                 const v1::Retention& retention);
  std::string Complain(std::string warning);

  RootedStorage& storage_;
  Executor& executor_;
  Usage usage_;
  const RunIndex index_;
  const Upkeep upkeep_;
  std::atomic<uint64_t> pruned_ = 0;
  std::atomic<uint64_t> prune_failures_ = 0;

  absl::Mutex mu_;
  std::optional<v1::Contact> contact_ ABSL_GUARDED_BY(mu_);
  // The runs that have been given it.
  std::set<std::string> contacted_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RUNS_RUN_KEEPER_H_
