// Keeps this process from removing a checkpoint while it saves or loads that checkpoint.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_PATH_LOCKS_H_
#define SHARDKEEP_COMMON_LIFECYCLE_PATH_LOCKS_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace shardkeep {

// Thread-safe. Paths must have no symbolic links.
class PathLocks {
 public:
  // A lock is released when its last copy is destroyed, which must happen before the PathLocks is
  // destroyed.
  using Lock = std::shared_ptr<void>;

  // Locks `path` for a save or a load. Returns null if a removal has begun; `retry` is then called
  // when the removal ends.
  Lock LockShared(const std::string& path, std::function<void()> retry);
  // Locks `path` for a removal. Returns null if the folder is in use or is already being removed.
  Lock TryLockExclusive(const std::string& path);

 private:
  struct Folder {
    int lock_count = 0;
    bool is_exclusive = false;
    std::vector<std::function<void()>> retries;
  };

  Lock Add(const std::string& path, bool is_exclusive) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Release(const std::string& path);

  absl::Mutex mu_;
  // The folders that are locked now.
  std::map<std::string, Folder> folders_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_PATH_LOCKS_H_
