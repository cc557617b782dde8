// Holds a lease (see common/store/leases.h) and renews it from a background thread.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_HELD_LEASE_H_
#define SHARDKEEP_COMMON_LIFECYCLE_HELD_LEASE_H_

#include <sys/types.h>

#include <memory>
#include <string>

#include "common/store/checkpoint_store.h"
#include "common/store/leases.h"

namespace shardkeep {

// The store must outlive the lease, and paths must be clean. Each factory returns null if the
// reader cannot write the lease file. Such a reader goes on without protection.
class Lease {
 public:
  // Keeps the checkpoint at `path` from being removed. Also returns null if there is no checkpoint.
  static std::unique_ptr<Lease> OnCheckpoint(CheckpointStore& store, const std::string& path,
                                             absl::Duration duration);
  // Does what OnCheckpoint does, but returns null if the run has no retention rules, so that most
  // loads write nothing.
  static std::unique_ptr<Lease> ForLoad(CheckpointStore& store, const std::string& path);
  // Protects the checkpoints that are waiting for a follower of `run`. Creates `run` if it does not
  // exist.
  static std::unique_ptr<Lease> OnRun(CheckpointStore& store, const std::string& run,
                                      const LeaseTerms& terms);

  // Releases the lease, except in a forked child.
  ~Lease();

  // Changes `after` in the lease's terms. The change is stored before the call returns, unless the
  // write fails.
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
