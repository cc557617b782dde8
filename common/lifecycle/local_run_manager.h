// A RunManager that works in this process, with no coordinator.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_LOCAL_RUN_MANAGER_H_
#define SHARDKEEP_COMMON_LIFECYCLE_LOCAL_RUN_MANAGER_H_

#include <memory>
#include <string>
#include <vector>

#include "common/lifecycle/run_manager.h"

namespace shardkeep {

// Only one thread at a time may use it. It reads a manifest again only if the manifest has changed.
class LocalRunManager {
 public:
  LocalRunManager();

  const RunManager& manager() const { return manager_; }
  // Keeps the folder `path` from being removed through this object.
  void Spare(const std::string& path);

 private:
  PathLocks locks_;
  std::vector<PathLocks::Lock> spared_;
  ListingCache cache_;
  const RunManager manager_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_LOCAL_RUN_MANAGER_H_
