#include "server/rendezvous/failure_text.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/rank_ranges.h"
#include "common/plan/key_mismatch.h"
#include "common/protocol/messages.h"

namespace shardkeep {
namespace {

constexpr size_t kMaxRankCauseBytes = 8 << 10;
constexpr size_t kMaxShownLaggards = 32;

// Returns how many bytes of text an outcome may have. Every rank gets a copy of the outcome, so the
// budget shrinks as the job grows.
size_t TextBudget(const v1::Task& task) {
  return std::clamp<size_t>((size_t{256} << 20) / task.world_size(), 16 << 10, 16 << 20);
}

v1::Outcome Failed(const v1::Task& task, absl::string_view story, v1::Failure failure) {
  v1::Outcome outcome;
  outcome.set_code(failure.code());
  outcome.set_message(absl::StrCat(Subject(task), story, failure.cause()));
  *outcome.add_failures() = std::move(failure);
  return outcome;
}

bool IsSilent(const v1::Task& task, const RankStatus& status, absl::Time now) {
  return now - status.heard_at > absl::Milliseconds(task.lease_ms());
}

std::string Describe(const v1::Task& task, const RankStatus* status, absl::Time now) {
  if (status == nullptr) return "never joined";
  std::string text = status->host.empty() ? "" : status->host + ", ";
  if (IsSilent(task, *status, now)) {
    absl::StrAppend(&text, "silent for ", FormatSeconds(now - status->heard_at), " while ");
  } else {
    text += "still ";
  }
  absl::StrAppend(&text, PhaseName(status->phase));
  if (status->total_bytes > 0) {
    absl::StrAppendFormat(
        &text, ", %.0f%%",
        100.0 * static_cast<double>(status->done_bytes) / static_cast<double>(status->total_bytes));
  }
  return text;
}

std::string ListLaggards(const v1::Task& task, const std::vector<Laggards>& laggards,
                         absl::Time now) {
  std::vector<std::string> shown;
  uint32_t left_out = 0;
  for (size_t i = 0; i < laggards.size(); ++i) {
    const uint32_t first = laggards[i].first;
    const std::string text = Describe(task, laggards[i].status, now);
    while (i + 1 < laggards.size() && laggards[i + 1].first == laggards[i].last + 1 &&
           Describe(task, laggards[i + 1].status, now) == text) {
      ++i;
    }
    const uint32_t last = laggards[i].last;
    if (shown.size() == kMaxShownLaggards) {
      left_out += last - first + 1;
    } else {
      shown.push_back(
          absl::StrCat(first, last > first ? absl::StrCat("-", last) : "", " (", text, ")"));
    }
  }
  if (left_out > 0) shown.push_back(absl::StrCat("and ", left_out, " more"));
  return absl::StrJoin(shown, ", ");
}

}  // namespace

v1::Outcome CoordinatorFailed(const v1::Task& task, v1::Phase phase, const absl::Status& cause) {
  v1::Failure failure = ToFailure(cause, phase);
  failure.set_cause(Shorten(failure.cause(), TextBudget(task)));
  if (!absl::IsUnknown(cause)) {
    v1::Outcome outcome = Failed(task, " failed: ", std::move(failure));
    const absl::Cord keys = cause.GetPayload(kKeyMismatchPayload).value_or(absl::Cord());
    if (keys.size() <= TextBudget(task)) outcome.set_key_mismatch(std::string(keys));
    return outcome;
  }
  failure.set_code(static_cast<uint32_t>(cause.code()));
  return Failed(task, " may or may not have been committed: ", std::move(failure));
}

v1::Outcome RankFailed(const v1::Task& task, uint32_t rank, absl::string_view host,
                       v1::Failure failure) {
  std::vector<std::string> lines =
      absl::StrSplit(Shorten(failure.cause(), kMaxRankCauseBytes), '\n');
  for (std::string& line : lines) line = Printable(line);
  // absl::Status turns a code that it does not know into Unknown, which ToFailure then turns into
  // Internal.
  const auto code = static_cast<absl::StatusCode>(std::min(failure.code(), 1000U));
  const absl::Status cause(code == absl::StatusCode::kOk ? absl::StatusCode::kInternal : code,
                           absl::StrJoin(lines, "\n"));
  failure = ToFailure(cause, failure.phase());
  *failure.mutable_ranks() = ToRanges({rank});
  const std::string story =
      absl::StrCat(" failed on rank ", rank, host.empty() ? "" : absl::StrCat(" (", host, ")"),
                   " while ", PhaseName(failure.phase()), ": ");
  return Failed(task, story, std::move(failure));
}

v1::Outcome RanksFailed(const v1::Task& task,
                        const std::vector<std::pair<uint32_t, absl::Status>>& causes) {
  // Ranks with the same cause share an entry. Once the text budget is spent, ranks with new causes
  // all share one last entry.
  std::vector<std::pair<v1::Failure, std::vector<uint32_t>>> entries;
  std::map<std::string, size_t> entry_of;
  size_t text_bytes = 0;
  for (const auto& [rank, cause] : causes) {
    v1::Failure failure =
        RankFailed(task, rank, "", ToFailure(cause, v1::PHASE_PREPARING)).failures(0);
    if (!entry_of.contains(failure.cause()) && text_bytes > TextBudget(task) / 2)
      failure.set_cause("(too many causes to list)");
    const auto [entry, is_new] = entry_of.try_emplace(failure.cause(), entries.size());
    if (is_new)
      text_bytes += entries.emplace_back(failure, 0).first.cause().size() + kMaxShownLaggards;
    entries[entry->second].second.push_back(rank);
  }
  v1::Outcome outcome;
  outcome.set_code(entries[0].first.code());
  outcome.set_message(Subject(task) + " failed");
  for (auto& [failure, ranks] : entries) {
    absl::StrAppend(outcome.mutable_message(), entries.size() > 1 ? "\n" : " ", "on ",
                    NameRanks(ranks), ": ", failure.cause());
    *failure.mutable_ranks() = ToRanges(ranks);
    *outcome.add_failures() = std::move(failure);
  }
  return outcome;
}

v1::Outcome RanksMissing(const v1::Task& task, absl::string_view headline,
                         const std::vector<Laggards>& laggards, absl::Time now) {
  v1::Outcome outcome;
  outcome.set_code(static_cast<uint32_t>(absl::StatusCode::kDeadlineExceeded));
  outcome.set_message(absl::StrCat(Subject(task), " ", headline,
                                   ".\nMissing: ", ListLaggards(task, laggards, now), "."));
  std::map<std::pair<v1::Phase, absl::string_view>, std::vector<uint32_t>> by_cause;
  for (const auto& [first, last, status] : laggards) {
    auto& ranks =
        status == nullptr
            ? by_cause[{v1::PHASE_UNSPECIFIED, "never joined"}]
            : by_cause[{status->phase,
                        IsSilent(task, *status, now) ? "went silent" : "made no progress"}];
    for (uint32_t rank = first; rank <= last; ++rank) ranks.push_back(rank);
  }
  for (auto& [cause, ranks] : by_cause) {
    v1::Failure& failure = *outcome.add_failures();
    failure = ToFailure(absl::DeadlineExceededError(cause.second), cause.first);
    *failure.mutable_ranks() = ToRanges(std::move(ranks));
  }
  return outcome;
}

v1::Outcome Refusal(const absl::Status& cause) {
  v1::Outcome outcome;
  outcome.set_code(static_cast<uint32_t>(cause.code()));
  outcome.set_message(absl::StrCat("the coordinator refused the request: ", cause.message()));
  *outcome.add_failures() = ToFailure(cause, v1::PHASE_PLANNING);
  return outcome;
}

}  // namespace shardkeep
