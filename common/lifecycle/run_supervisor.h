// The work that the coordinator does for a run apart from the saves and loads themselves: contact
// files, divergence checks and retention.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_RUN_SUPERVISOR_H_
#define SHARDKEEP_COMMON_LIFECYCLE_RUN_SUPERVISOR_H_

#include <atomic>
#include <set>
#include <string>
#include <vector>

#include "common/lifecycle/run_cache.h"
#include "common/lifecycle/run_manager.h"

namespace shardkeep {

// Thread-safe. Paths must have no symbolic links.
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

  // `stores` and `host` must outlive the supervisor. The host's last task must end before the
  // supervisor is destroyed.
  RunSupervisor(Stores& stores, Host& host);
  // Removes this coordinator from the contact files that it has written.
  ~RunSupervisor();

  PathLocks& locks() { return locks_; }
  const RunManager& manager() const { return manager_; }

  // From now on, `contact` is written into the contact file of each run that is saved into or
  // loaded from.
  void SetContact(v1::Contact contact);

  // The coordinator calls these at the start of a save or a load of the checkpoint `path`. A load
  // adds to the run's contacts and does not replace them, because it may be an evaluation that runs
  // beside the job that saves.
  void BeforeSave(const std::string& path, const std::string& launch);
  void BeforeLoad(const std::string& path) { LeaveContact(path, /*replace=*/false); }

  // Calls JudgeDivergence for a manifest that is about to be committed to `path`, and returns its
  // warning.
  std::string Judge(const std::string& path, v1::Manifest& manifest);

  // Applies the run's retention rules, and returns warnings for the job. If the removals take long,
  // they go on in the background, and the job's next save gets their warnings.
  std::vector<std::string> AfterCommit(const NewCommit& commit);

  // The number of checkpoints that the retention rules have removed, and the number of failures to
  // apply them.
  uint64_t pruned() const { return pruned_; }
  uint64_t prune_failures() const { return prune_failures_; }

 private:
  void LeaveContact(const std::string& path, bool replace);
  // Calls ListRunQuickly with the listing in `cache`, from which the checkpoint `changed` is left
  // out.
  absl::StatusOr<std::vector<Listed>> Relist(RunCache& cache, const std::string& changed);
  // `since` is the time of the launch's previous commit.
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
  // The runs whose contact files have been given `contact_`.
  std::set<std::string> contacted_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_RUN_SUPERVISOR_H_
