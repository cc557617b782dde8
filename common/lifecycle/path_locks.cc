#include "common/lifecycle/path_locks.h"

namespace shardkeep {

PathLocks::Lock PathLocks::LockShared(const std::string& path, std::function<void()> retry) {
  const absl::MutexLock lock(&mu_);
  Folder& folder = folders_[path];
  if (!folder.is_exclusive) return Add(path, /*is_exclusive=*/false);
  folder.retries.push_back(std::move(retry));
  return nullptr;
}

PathLocks::Lock PathLocks::TryLockExclusive(const std::string& path) {
  const absl::MutexLock lock(&mu_);
  return folders_.contains(path) ? nullptr : Add(path, /*is_exclusive=*/true);
}

PathLocks::Lock PathLocks::Add(const std::string& path, bool is_exclusive) {
  Folder& folder = folders_[path];
  ++folder.lock_count;
  folder.is_exclusive = is_exclusive;
  return {this, [this, path](void* /*unused*/) { Release(path); }};
}

void PathLocks::Release(const std::string& path) {
  std::vector<std::function<void()>> retries;
  {
    const absl::MutexLock lock(&mu_);
    if (--folders_[path].lock_count > 0) return;
    retries = std::move(folders_.extract(path).mapped().retries);
  }
  for (const std::function<void()>& retry : retries) retry();
}

}  // namespace shardkeep
