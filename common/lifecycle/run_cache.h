// What the coordinator remembers of a run from one save to the next: enough to spare it reading
// every manifest again, and to notice that someone else has changed the run.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_RUN_CACHE_H_
#define SHARDKEEP_COMMON_LIFECYCLE_RUN_CACHE_H_

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/lifecycle/run_manager.h"

namespace shardkeep {

// Thread-safe. No method waits for the store, and losing the cache costs only time and warnings.
class RunCache {
 public:
  struct LastCommit {
    std::string launch;
    std::string path;
    absl::Time time;
    bool had_retention = false;
  };

  // Returns the last commit of `launch` into this run, if it is remembered.
  std::optional<LastCommit> LastCommitOf(const std::string& launch);
  void RecordCommit(LastCommit commit);

  // Moves the listing out of the cache. The result is empty if no listing is remembered, or if
  // another thread has taken it.
  std::vector<Listed> TakeListing();
  void KeepListing(std::vector<Listed> listing);

  // Keeps a warning until a save of `launch` takes it. A warning that has a `topic` is given only
  // once for that topic.
  void Warn(const std::string& launch, std::string warning, const std::string& topic = "");
  std::vector<std::string> TakeWarnings(const std::string& launch);

 private:
  absl::Mutex mu_;
  // Each of these three queues keeps only its most recent few elements.
  std::deque<LastCommit> commits_ ABSL_GUARDED_BY(mu_);
  // Each element is a launch and a text.
  std::deque<std::pair<std::string, std::string>> warnings_ ABSL_GUARDED_BY(mu_);
  std::deque<std::pair<std::string, std::string>> topics_ ABSL_GUARDED_BY(mu_);
  std::vector<Listed> listing_ ABSL_GUARDED_BY(mu_);
};

// The caches of the runs that were saved into most recently. Thread-safe.
class RunCaches {
 public:
  std::shared_ptr<RunCache> Of(const std::string& run);

 private:
  absl::Mutex mu_;
  // The most recently used run is last.
  std::deque<std::pair<std::string, std::shared_ptr<RunCache>>> runs_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_RUN_CACHE_H_
