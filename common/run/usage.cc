#include "common/run/usage.h"

namespace shardkeep {

Usage::Hold Usage::Use(const std::string& path, std::function<void()> retry) {
  const absl::MutexLock lock(&mu_);
  Folder& folder = folders_[path];
  if (!folder.claimed) return Add(path, /*claimed=*/false);
  folder.retries.push_back(std::move(retry));
  return nullptr;
}

Usage::Hold Usage::Claim(const std::string& path) {
  const absl::MutexLock lock(&mu_);
  return folders_.contains(path) ? nullptr : Add(path, /*claimed=*/true);
}

Usage::Hold Usage::Add(const std::string& path, bool claimed) {
  Folder& folder = folders_[path];
  ++folder.holds;
  folder.claimed = claimed;
  return {this, [this, path](void* /*unused*/) { Release(path); }};
}

void Usage::Release(const std::string& path) {
  std::vector<std::function<void()>> retries;
  {
    const absl::MutexLock lock(&mu_);
    if (--folders_[path].holds > 0) return;
    retries = std::move(folders_.extract(path).mapped().retries);
  }
  for (const std::function<void()>& retry : retries) retry();
}

}  // namespace shardkeep
