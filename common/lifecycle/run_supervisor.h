// What the coordinator does for a run, beside the saves and loads themselves.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_RUN_SUPERVISOR_H_
#define SHARDKEEP_COMMON_LIFECYCLE_RUN_SUPERVISOR_H_

#include <atomic>
#include <set>
#include <string>
#include <vector>

#include "common/lifecycle/run_cache.h"
#include "common/lifecycle/run_manager.h"

namespace shardkeep {

// Thread-safe. Paths have no symbolic links.
class RunSupervisor {
 public:
  // What the supervisor needs from the coordinator that it works for. Thread-safe.
  class Host {
   public:
    virtual ~Host() = default;
    // Does what ListRun does, and may remember the manifests that it has read.
    virtual absl::StatusOr<std::vector<Listed>> List(const std::string& run) = 0;
    // Drops what List has remembered of a checkpoint that is gone.
    virtual void Forget(const std::string& path) = 0;
    // Starts `task` in the background, and waits at most `patience` for its end.
    virtual void RunFor(absl::Duration patience, std::function<void()> task) = 0;
    virtual void Inform(absl::string_view topic, absl::string_view text,
                        const google::protobuf::Message* details) = 0;
    virtual void Warn(absl::string_view topic, absl::string_view text) = 0;
  };

  // Both must outlive the supervisor, and the host's last task must end before it is destroyed.
  RunSupervisor(Stores& stores, Host& host);
  // Takes back its contact files.
  ~RunSupervisor();

  PathLocks& locks() { return locks_; }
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

  Stores& stores_;
  Host& host_;
  PathLocks locks_;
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
