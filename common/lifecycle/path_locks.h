// Keeps the removal of a checkpoint apart from its saves and loads in this process.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_PATH_LOCKS_H_
#define SHARDKEEP_COMMON_LIFECYCLE_PATH_LOCKS_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace shardkeep {

// Thread-safe. Paths have no symbolic links.
class PathLocks {
 public:
  // Ends with its last copy, which must go before the PathLocks does.
  using Lock = std::shared_ptr<void>;

  // Null if a removal has begun, which calls `retry` when it ends.
  Lock LockShared(const std::string& path, std::function<void()> retry);
  // For a removal. Null if the folder is in use, or is being removed already.
  Lock TryLockExclusive(const std::string& path);

 private:
  struct Folder {
    int holds = 0;
    bool claimed = false;
    std::vector<std::function<void()>> retries;
  };

  Lock Add(const std::string& path, bool claimed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Release(const std::string& path);

  absl::Mutex mu_;
  // Only those that are held.
  std::map<std::string, Folder> folders_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_PATH_LOCKS_H_
