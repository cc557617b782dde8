// Keeps the attempts that have ended, and a summary of each job that is derived from them.
#ifndef SHARDKEEP_SERVER_STATUS_HISTORY_H_
#define SHARDKEEP_SERVER_STATUS_HISTORY_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/catalog/catalog.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep {

// Thread-safe. Queries are answered from memory. The catalog only preserves the history across a
// restart.
class History {
 public:
  static constexpr size_t kAttemptsKept = 10'000;
  static constexpr size_t kAttemptsKeptPerJob = 1000;
  static constexpr size_t kJobsKept = 1024;

  struct Job {
    // Only the job's name, launch, world size, run, last commit, last failure, count of failed
    // saves and memory tier are filled in.
    v1::JobStatus status;
    // True if the job has tried to save.
    bool saves = false;
    // The launch that has reported the memory tier.
    std::string tier_launch;
    absl::Time first_seen_at;
    absl::Time last_seen_at;
  };
  using Observer = std::function<void(const v1::AttemptSummary&)>;

  // Loads the history from `catalog`. `observer` may be null; otherwise it is called for each
  // attempt that is added later.
  static absl::StatusOr<std::unique_ptr<History>> Open(Catalog& catalog, Observer observer);

  // Adds an attempt that has ended. It does not block: it returns a function that writes the log
  // and the catalog, which the caller must run. The function is null for a collective that
  // succeeded, and for an attempt that is already known because a late rank asked for its outcome
  // again.
  std::function<void()> Add(const v1::AttemptSummary& attempt);

  // Returns one page of the attempts that `filter` accepts, the most recent first. The symbolic
  // links in the filter's run must already be resolved.
  absl::StatusOr<v1::HistoryReply> List(const v1::Filter& filter, const v1::Page& page);

  std::map<std::string, Job> Jobs();

 private:
  History(Catalog& catalog, Observer observer)
      : catalog_(catalog), observer_(std::move(observer)) {}

  void UpdateJobLocked(const v1::AttemptSummary& attempt) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Catalog& catalog_;
  const Observer observer_;
  absl::Mutex mu_;
  // The attempts, keyed by a serial number that follows the order in which they ended.
  std::map<uint64_t, v1::AttemptSummary> attempts_ ABSL_GUARDED_BY(mu_);
  std::map<std::string, Job> jobs_ ABSL_GUARDED_BY(mu_);
};

// Updates `job` with the facts that any attempt provides, whether or not the attempt has ended.
void RecordActivity(const v1::AttemptSummary& attempt, History::Job& job);

absl::Time EndOf(const v1::AttemptSummary& attempt);

bool Accepts(const v1::Filter& filter, const std::string& job, const std::string& run);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_STATUS_HISTORY_H_
