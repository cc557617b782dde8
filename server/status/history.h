// The attempts that have ended, and what they tell of each job.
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

// Thread-safe. It answers from memory; the catalog only carries it across a restart.
class History {
 public:
  static constexpr size_t kAttemptsKept = 10'000;
  static constexpr size_t kAttemptsKeptPerJob = 1000;
  static constexpr size_t kJobsKept = 1024;

  struct Job {
    // Its name, launch, world size, run, last commit, last failure and failed saves.
    v1::JobStatus status;
    // It has tried to save.
    bool saves = false;
    absl::Time first_seen_at;
    absl::Time last_seen_at;
  };
  using Observer = std::function<void(const v1::AttemptSummary&)>;

  // `observer` is optional, and is told of each attempt that is added later.
  static absl::StatusOr<std::unique_ptr<History>> Open(Catalog& catalog, Observer observer);

  // Does not block, and returns the part that does: the log and the catalog. That is null for a
  // collective that succeeded, and for an attempt that is known already because a late rank asked
  // for its outcome again.
  std::function<void()> Add(const v1::AttemptSummary& attempt);

  // The filter's run has no symbolic links.
  absl::StatusOr<v1::HistoryReply> List(const v1::Filter& filter, const v1::Page& page);

  std::map<std::string, Job> Jobs();

 private:
  History(Catalog& catalog, Observer observer)
      : catalog_(catalog), observer_(std::move(observer)) {}

  void UpdateJobLocked(const v1::AttemptSummary& attempt) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  Catalog& catalog_;
  const Observer observer_;
  absl::Mutex mu_;
  // By serial number, in the order in which they ended.
  std::map<uint64_t, v1::AttemptSummary> attempts_ ABSL_GUARDED_BY(mu_);
  std::map<std::string, Job> jobs_ ABSL_GUARDED_BY(mu_);
};

// Adds to `job` what any attempt tells of it, ended or not.
void RecordActivity(const v1::AttemptSummary& attempt, History::Job& job);

absl::Time EndOf(const v1::AttemptSummary& attempt);

bool Accepts(const v1::Filter& filter, const std::string& job, const std::string& run);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_STATUS_HISTORY_H_
