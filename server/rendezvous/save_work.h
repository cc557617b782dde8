// Plans, commits and cleans up one save.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_SAVE_WORK_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_SAVE_WORK_H_

#include <memory>

#include "absl/synchronization/mutex.h"
#include "server/rendezvous/work.h"

namespace shardkeep {

// Holds the last save plan of one launch. Thread-safe.
class SavePlanCache {
 public:
  struct Entry;

  // Returns the cached entry if it has this key, and null otherwise.
  std::shared_ptr<const Entry> Find(const std::string& key);
  void Keep(std::shared_ptr<const Entry> entry);

 private:
  absl::Mutex mu_;
  std::shared_ptr<const Entry> entry_ ABSL_GUARDED_BY(mu_);
};

std::unique_ptr<Work> MakeSaveWork(Services services, v1::AttemptId id, v1::Task task,
                                   std::shared_ptr<SavePlanCache> cache);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_SAVE_WORK_H_
