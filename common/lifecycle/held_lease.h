// Holds a lease of common/store/leases.h, and renews it from a thread.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_HELD_LEASE_H_
#define SHARDKEEP_COMMON_LIFECYCLE_HELD_LEASE_H_

#include <sys/types.h>

#include <memory>
#include <string>

#include "common/store/checkpoint_store.h"
#include "common/store/leases.h"

namespace shardkeep {

// The storage must outlive it, and paths are clean. Each way to take one gives null for a reader
// that cannot write there, which then reads unprotected.
class Lease {
 public:
  // Keeps the checkpoint in `path` from being removed. Also null if it has none.
  static std::unique_ptr<Lease> OnCheckpoint(CheckpointStore& store, const std::string& path,
                                             absl::Duration duration);
  // The same for a load, but null if the run has no retention, so that most loads write nothing.
  static std::unique_ptr<Lease> ForLoad(CheckpointStore& store, const std::string& path);
  // Keeps the checkpoints that are waiting for a follower of `run`, which is made if need be.
  static std::unique_ptr<Lease> OnRun(CheckpointStore& store, const std::string& run,
                                      const LeaseTerms& terms);

  // Gives the lease back, except in a forked child.
  ~Lease();

  // Takes effect before it returns, if the storage allows.
  void SetAfter(absl::Time after);

 private:
  struct Renewer;

  static std::unique_ptr<Lease> Take(CheckpointStore& store, const std::string& folder,
                                     const LeaseTerms& terms, bool owns_folder);
  explicit Lease(std::unique_ptr<Renewer> renewer);

  const pid_t pid_;
  std::unique_ptr<Renewer> renewer_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_HELD_LEASE_H_
