#include "common/run/usage.h"

namespace shardkeep {

Usage::Hold Usage::Use(const std::string& path) {
  const auto unclaimed = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    const auto found = holds_.find(path);
    return found == holds_.end() || found->second != kClaimed;
  };
  const absl::MutexLock lock(&mu_, absl::Condition(&unclaimed));
  return Add(path, 1);
}

Usage::Hold Usage::Claim(const std::string& path) {
  const absl::MutexLock lock(&mu_);
  return holds_.contains(path) ? nullptr : Add(path, kClaimed);
}

Usage::Hold Usage::Add(const std::string& path, int change) {
  holds_[path] += change;
  return {this, [this, path, change](void* /*unused*/) {
            const absl::MutexLock lock(&mu_);
            if ((holds_[path] -= change) == 0) holds_.erase(path);
          }};
}

}  // namespace shardkeep
