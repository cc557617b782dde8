// Plans, commits and cleans up one save.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_SAVE_WORK_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_SAVE_WORK_H_

#include <deque>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "common/lifecycle/reuse_base.h"
#include "server/rendezvous/work.h"

namespace shardkeep {

// Holds the last save plan of one launch, and the checkpoints that its next saves may reuse.
// Thread-safe.
class SavePlanCache {
 public:
  struct Entry;

  // Returns the cached entry if it has this key, and null otherwise.
  std::shared_ptr<const Entry> Find(const std::string& key);
  void Keep(std::shared_ptr<const Entry> entry);

  // `state_key` tells the states apart that a job saves in turn, such as a model and an optimizer.
  std::shared_ptr<const ReuseBase> FindBase(const std::string& state_key, const std::string& path);
  void KeepBase(const std::string& state_key, std::shared_ptr<const ReuseBase> base);

 private:
  absl::Mutex mu_;
  // The newest comes first.
  std::deque<std::pair<std::string, std::shared_ptr<const ReuseBase>>> bases_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<const Entry> entry_ ABSL_GUARDED_BY(mu_);
};

std::unique_ptr<Work> MakeSaveWork(Services services, v1::AttemptId id, v1::Task task,
                                   std::shared_ptr<SavePlanCache> cache);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_SAVE_WORK_H_
