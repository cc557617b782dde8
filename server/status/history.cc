#include "server/status/history.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/protocol/operator_text.h"
#include "server/base/log.h"

namespace shardkeep {
namespace {

bool Succeeded(const v1::AttemptSummary& attempt) {
  return attempt.state() == v1::AttemptSummary::STATE_SUCCEEDED;
}

void LogAttempt(const v1::AttemptSummary& attempt) {
  const std::string who = absl::StrCat("job ", Quoted(attempt.job()), ", launch ",
                                       Quoted(attempt.launch()), ", attempt ", attempt.number());
  if (!Succeeded(attempt)) return LogWarning("attempt", who + ": " + attempt.error(), &attempt);
  LogInfo("attempt",
          absl::StrCat(who, ": ", EnumWord(attempt.kind()), " of ", attempt.path(), " by ",
                       Counted(attempt.world_size(), "rank"), " succeeded, ",
                       FormatBytes(attempt.total_bytes())),
          &attempt);
}

bool IsOfMemoryTier(const v1::AttemptSummary& attempt) {
  return attempt.kind() == v1::AttemptSummary::KIND_FAST_SAVE ||
         attempt.kind() == v1::AttemptSummary::KIND_REPLICATION;
}

// The job reports its levels with each save. This covers a flush that has ended since.
void RecordFlush(const v1::AttemptSummary& flush, v1::TierStatus& tier) {
  for (v1::TierStatus::Checkpoint& checkpoint : *tier.mutable_checkpoints()) {
    if (checkpoint.step() != flush.step()) continue;
    checkpoint.set_flushing(false);
    if (FromTimestamp(checkpoint.saved_at()) == FromTimestamp(flush.saved_at()))
      checkpoint.set_level(v1::LEVEL_DURABLE);
  }
  if (FromTimestamp(flush.saved_at()) > FromTimestamp(tier.durable_since()))
    *tier.mutable_durable_since() = flush.saved_at();
}

}  // namespace

absl::Time EndOf(const v1::AttemptSummary& attempt) {
  return FromTimestamp(attempt.started_at()) + absl::Seconds(attempt.seconds());
}

bool Accepts(const v1::Filter& filter, const std::string& job, const std::string& run) {
  return (filter.job().empty() || filter.job() == job) &&
         (filter.run().empty() || filter.run() == run);
}

void RecordActivity(const v1::AttemptSummary& attempt, History::Job& job) {
  v1::JobStatus& status = job.status;
  if (status.name().empty()) job.first_seen_at = FromTimestamp(attempt.started_at());
  status.set_name(attempt.job());
  status.set_launch(attempt.launch());
  status.set_world_size(attempt.world_size());
  const bool is_save = attempt.kind() == v1::AttemptSummary::KIND_SAVE || IsOfMemoryTier(attempt);
  if (!attempt.run().empty() && (is_save || !job.saves)) status.set_run(attempt.run());
  job.saves |= is_save;
}

absl::StatusOr<std::unique_ptr<History>> History::Open(Catalog& catalog, Observer observer) {
  std::unique_ptr<History> history(new History(catalog, std::move(observer)));
  const absl::MutexLock lock(&history->mu_);
  SK_ASSIGN_OR_RETURN(history->attempts_, catalog.FindHistory());
  for (const auto& [serial, attempt] : history->attempts_) history->UpdateJobLocked(attempt);
  return history;
}

void History::UpdateJobLocked(const v1::AttemptSummary& attempt) {
  Job& job = jobs_[attempt.job()];
  RecordActivity(attempt, job);
  job.last_seen_at = EndOf(attempt);
  const bool is_save = attempt.kind() == v1::AttemptSummary::KIND_SAVE;
  if (!Succeeded(attempt)) {
    *job.status.mutable_last_failure() = attempt;
    if (is_save) job.status.set_failed_saves(job.status.failed_saves() + 1);
  } else if (is_save) {
    *job.status.mutable_last_commit() = attempt;
    job.status.clear_last_failure();
    job.status.clear_failed_saves();
  } else if (attempt.has_tier()) {
    *job.status.mutable_tier() = attempt.tier();
    job.tier_launch = attempt.launch();
    // A flush may have ended while the replication, which has reported the levels, went on.
    if (const v1::AttemptSummary& flush = job.status.last_commit();
        flush.has_saved_at() && flush.launch() == attempt.launch())
      RecordFlush(flush, *job.status.mutable_tier());
    if (IsOfMemoryTier(job.status.last_failure())) job.status.clear_last_failure();
  }
  if (is_save && job.status.has_tier()) RecordFlush(attempt, *job.status.mutable_tier());
  // The job has been started again without the memory tier.
  if (is_save && Succeeded(attempt) && !attempt.has_saved_at() &&
      attempt.launch() != job.tier_launch)
    job.status.clear_tier();
  if (jobs_.size() <= kJobsKept) return;
  jobs_.erase(std::min_element(jobs_.begin(), jobs_.end(), [](const auto& a, const auto& b) {
    return a.second.last_seen_at < b.second.last_seen_at;
  }));
}

std::function<void()> History::Add(const v1::AttemptSummary& attempt) {
  const absl::MutexLock lock(&mu_);
  const bool is_frequent =
      attempt.kind() == v1::AttemptSummary::KIND_COLLECTIVE || IsOfMemoryTier(attempt);
  const bool listed = !is_frequent || !Succeeded(attempt);
  const auto is_same = [&](const auto& entry) {
    const v1::AttemptSummary& old = entry.second;
    return old.number() == attempt.number() && old.state() == attempt.state() &&
           old.launch() == attempt.launch() && old.job() == attempt.job();
  };
  if (listed && std::any_of(attempts_.begin(), attempts_.end(), is_same)) return nullptr;
  UpdateJobLocked(attempt);
  if (observer_) observer_(attempt);
  if (!listed) return nullptr;
  const uint64_t serial = attempts_.empty() ? 1 : attempts_.rbegin()->first + 1;
  attempts_[serial] = attempt;
  std::optional<uint64_t> dropped;
  const auto is_of_job = [&](const auto& entry) { return entry.second.job() == attempt.job(); };
  if (std::count_if(attempts_.begin(), attempts_.end(), is_of_job) > int64_t{kAttemptsKeptPerJob}) {
    dropped = attempts_.extract(std::find_if(attempts_.begin(), attempts_.end(), is_of_job)).key();
  } else if (attempts_.size() > kAttemptsKept) {
    dropped = attempts_.extract(attempts_.begin()).key();
  }
  return [this, serial, attempt, dropped] {
    LogAttempt(attempt);
    const absl::Status status = catalog_.RecordHistory(serial, attempt, dropped);
    if (!status.ok()) LogWarning("catalog", status.message());
  };
}

absl::StatusOr<v1::HistoryReply> History::List(const v1::Filter& filter, const v1::Page& page) {
  SK_ASSIGN_OR_RETURN(const uint64_t newest, PageNumber(page, UINT64_MAX));
  v1::HistoryReply reply;
  const absl::MutexLock lock(&mu_);
  for (auto it = std::make_reverse_iterator(attempts_.upper_bound(newest)); it != attempts_.rend();
       ++it) {
    if (!Accepts(filter, it->second.job(), it->second.run())) continue;
    if (static_cast<size_t>(reply.attempts_size()) == PageSize(page)) {
      reply.set_next_page_token(absl::StrCat(it->first));
      break;
    }
    *reply.add_attempts() = it->second;
  }
  return reply;
}

std::map<std::string, History::Job> History::Jobs() {
  const absl::MutexLock lock(&mu_);
  return jobs_;
}

}  // namespace shardkeep
