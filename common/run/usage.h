// Keeps the removal of a checkpoint apart from its saves and loads in this process.
#ifndef SHARDKEEP_COMMON_RUN_USAGE_H_
#define SHARDKEEP_COMMON_RUN_USAGE_H_

#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"

namespace shardkeep {

// Thread-safe. Paths have no symbolic links.
class Usage {
 public:
  // Ends with its last copy, which must go before the Usage does.
  using Hold = std::shared_ptr<void>;

  // Waits for a removal that has begun.
  Hold Use(const std::string& path);
  // For a removal. Null if the folder is in use, or is being removed already.
  Hold Claim(const std::string& path);

 private:
  static constexpr int kClaimed = -1;

  Hold Add(const std::string& path, int change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  absl::Mutex mu_;
  // The number of users, or kClaimed. Never 0.
  std::map<std::string, int> holds_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_RUN_USAGE_H_
