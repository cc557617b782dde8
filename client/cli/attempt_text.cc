#include "client/cli/attempt_text.h"

#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/output.h"
#include "common/base/text.h"
#include "common/protocol/operator_text.h"

namespace shardkeep::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string Ago(const v1::AttemptSummary& attempt, absl::Time now) {
  return FormatSpan(std::max(
             absl::ToDoubleSeconds(now - FromTimestamp(attempt.started_at())) - attempt.seconds(),
             0.0)) +
         " ago";
}

std::string Rate(const v1::AttemptSummary& attempt) {
  return FormatBytes(static_cast<uint64_t>(std::min(attempt.bytes_per_second(), 1e18))) + "/s";
}

std::string BytesOf(uint64_t done, uint64_t total) {
  return absl::StrFormat("%s of %s (%.0f%%)", FormatBytes(done), FormatBytes(total),
                         100 * static_cast<double>(done) / static_cast<double>(total));
}

std::string StateWord(const v1::AttemptSummary& attempt) {
  if (attempt.state() != v1::AttemptSummary::STATE_MOVING) return EnumWord(attempt.state());
  if (attempt.kind() == v1::AttemptSummary::KIND_COLLECTIVE) return "answering";
  if (attempt.kind() == v1::AttemptSummary::KIND_REPLICATION) return "copying";
  return attempt.kind() == v1::AttemptSummary::KIND_LOAD ? "reading" : "writing";
}

// Adds one row for each line of `text`, with `label` on the first row.
void AddLines(std::string label, const std::string& text, Rows& rows) {
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    rows.push_back({std::exchange(label, ""), std::string(line)});
  }
}

void AddTier(const v1::TierStatus& tier, absl::Time now, Rows& rows) {
  bool has_durable = false;
  for (const v1::TierStatus::Checkpoint& checkpoint : tier.checkpoints()) {
    has_durable |= checkpoint.level() == v1::LEVEL_DURABLE;
    const double age =
        std::max(absl::ToDoubleSeconds(now - FromTimestamp(checkpoint.saved_at())), 0.0);
    rows.push_back({EnumWord(checkpoint.level()),
                    absl::StrCat(checkpoint.name(), ", saved ", FormatSpan(age), " ago",
                                 checkpoint.flushing() ? ", flushing" : "")});
  }
  if (!has_durable)
    rows.push_back({"durable", "none after " + FormatSpan(tier.durable_age_seconds())});
  rows.push_back(
      {"node budget", absl::StrCat(FormatBytes(tier.budget_bytes()), ", and a generation takes ",
                                   FormatBytes(tier.generation_bytes()))});
}

// With the memory tier, the run's latest checkpoint is only what the job falls back to.
void AddResume(const v1::RunSummary& run, Rows& rows, bool has_tier = false) {
  std::string text = run.code() != 0 ? "unknown: " + run.error() : "nothing";
  if (run.has_latest()) {
    text = absl::StrCat(run.latest().path(), ", committed ",
                        FormatUtc(FromTimestamp(run.latest().committed_at())));
  }
  AddLines(has_tier ? "falls back to" : "resumes from", text, rows);
  for (const std::string& warning : run.warnings()) AddLines("warning", warning, rows);
}

void PrintRanks(const google::protobuf::RepeatedPtrField<v1::RankReport>& ranks) {
  if (ranks.empty()) return;
  Rows rows = {{"RANK", "STATE", "HOST", "PHASE", "MOVED", "LAST HEARD"}};
  for (const v1::RankReport& rank : ranks) {
    const bool missing = rank.state() == v1::RankReport::STATE_MISSING;
    rows.push_back({absl::StrCat(rank.rank()), EnumWord(rank.state()),
                    rank.host().empty() ? "unknown" : rank.host(),
                    rank.phase() == v1::PHASE_UNSPECIFIED ? "-" : EnumWord(rank.phase()),
                    rank.total_bytes() == 0 ? "-" : BytesOf(rank.done_bytes(), rank.total_bytes()),
                    missing ? "-" : FormatSpan(rank.unheard_seconds()) + " ago"});
  }
  std::cout << "\n";
  PrintTable(rows, "    ");
}

void PrintInFlight(const v1::AttemptStatus& status) {
  const v1::AttemptSummary& attempt = status.attempt();
  std::string line = absl::StrCat(SubjectOf(attempt), ": ", StateWord(attempt), ", ",
                                  FormatSpan(attempt.seconds()), " old");
  if (attempt.total_bytes() > 0) {
    absl::StrAppend(&line, ", ", BytesOf(attempt.done_bytes(), attempt.total_bytes()), ", ",
                    Rate(attempt));
  }
  if (status.stalled_seconds() >= 2) {
    absl::StrAppend(&line, ", no progress for ", FormatSpan(status.stalled_seconds()));
  }
  std::cout << "\n  " << line << "\n";
  Rows tallies;
  for (const v1::AttemptStatus::Tally& tally : status.tallies()) {
    tallies.push_back({EnumWord(tally.state()), Counted(tally.count(), "rank"), tally.ranks()});
  }
  PrintTable(tallies, "    ");
  PrintRanks(status.laggards());
}

void PrintJob(const v1::JobStatus& job, const std::vector<v1::RunSummary>& runs, absl::Time now) {
  std::cout << "job " << Printable(job.name()) << ": " << Counted(job.world_size(), "rank")
            << (job.has_step() ? absl::StrCat(", at step ", job.step()) : "")
            << (job.step_seconds() >= 2 ? " for " + FormatSpan(job.step_seconds()) : "")
            << (job.save_requested() ? ", save requested" : "") << ", last heard "
            << FormatSpan(job.idle_seconds()) << " ago\n";
  Rows rows;
  if (job.has_tier()) AddTier(job.tier(), now, rows);
  if (job.has_last_commit()) {
    const v1::AttemptSummary& commit = job.last_commit();
    rows.push_back({"last commit", absl::StrCat(commit.path(), ", ", Ago(commit, now), ", ",
                                                FormatBytes(commit.total_bytes()), " in ",
                                                FormatSpan(commit.seconds()))});
  } else {
    rows.push_back({"last commit", "none through this coordinator"});
  }
  for (const v1::RunSummary& run : runs) {
    if (run.path() == job.run()) AddResume(run, rows, job.has_tier());
  }
  if (job.has_last_failure()) {
    AddLines("last failure", Ago(job.last_failure(), now) + ": " + job.last_failure().error(),
             rows);
  }
  PrintTable(rows, "  ");
  for (const v1::AttemptStatus& status : job.in_flight()) PrintInFlight(status);
  if (!job.in_flight().empty() || job.absent().empty()) return;
  std::cout << "\n  between saves: " << Counted(job.absent_count(), "rank") << " not heard\n";
  PrintRanks(job.absent());
}

}  // namespace

std::string SubjectOf(const v1::AttemptSummary& attempt) {
  if (attempt.kind() == v1::AttemptSummary::KIND_COLLECTIVE) return Printable(attempt.name());
  return absl::StrCat(absl::StrReplaceAll(EnumWord(attempt.kind()), {{"_", " "}}), " of ",
                      Printable(attempt.path()));
}

void PrintStatusText(const v1::StatusReply& status, const std::vector<v1::RunSummary>& runs,
                     bool filtered) {
  if (status.draining()) std::cout << "the coordinator is draining, and takes no new attempts\n\n";
  for (const v1::JobStatus& job : status.jobs()) {
    if (&job != &status.jobs(0)) std::cout << "\n";
    PrintJob(job, runs, FromTimestamp(status.time()));
  }
  if (!status.jobs().empty()) return;
  std::cout << (filtered ? "no such job has been heard; `shardkeep status` lists all\n"
                         : "no job has been heard\n");
  Rows rows;
  for (const v1::RunSummary& run : runs) AddResume(run, rows);
  PrintTable(rows, "  ");
}

void PrintHistoryText(const v1::HistoryReply& history) {
  if (history.attempts().empty()) {
    std::cout << "no attempt has ended\n";
    return;
  }
  Rows rows = {{"STARTED", "JOB", "RESULT", "RANKS", "SIZE", "TIME", "GATHER", "PLAN", "MOVE",
                "COMMIT", "WHAT"}};
  for (auto it = history.attempts().rbegin(); it != history.attempts().rend(); ++it) {
    const v1::PhaseTimes& times = it->phase_seconds();
    const auto seconds = [](double time) { return absl::StrFormat("%.2fs", time); };
    rows.push_back({FormatUtc(FromTimestamp(it->started_at())), it->job(), EnumWord(it->state()),
                    absl::StrCat(it->world_size()), FormatBytes(it->done_bytes()),
                    seconds(it->seconds()), seconds(times.gathering()), seconds(times.planning()),
                    seconds(times.moving()), seconds(times.committing()), SubjectOf(*it)});
    std::string story = it->code().empty() ? "" : absl::StrCat(it->code(), ": ", it->error());
    for (const std::string& warning : it->warnings()) story += "\nwarning: " + warning;
    for (const absl::string_view line : absl::StrSplit(story, '\n', absl::SkipEmpty())) {
      rows.push_back({absl::StrCat("    ", line)});
    }
  }
  PrintTable(rows);
}

}  // namespace shardkeep::cli
