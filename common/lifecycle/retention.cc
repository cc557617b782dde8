#include "common/lifecycle/retention.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/names.h"
#include "common/lifecycle/run_files.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// A rule may keep thousands of checkpoints. Only this many of them are checked for damage before
// other checkpoints are removed.
constexpr size_t kReliedOnPerRule = 8;

// Returns the reason why the rules do not apply to `listed`, or an empty string if they do.
std::string Exemption(const Listed& listed, const Listed& anchor) {
  if (&listed == &anchor) return "";
  if (listed.summary.link()) return "a symbolic link";
  if (!listed.committed()) return EnumWord(listed.summary.state());
  const auto name = [&] { return Printable(BaseName(anchor.path)); };
  if (SeriesOf(listed.path) != SeriesOf(anchor.path)) return "not named like " + name();
  if (!listed.summary.has_step() || listed.summary.step() >= anchor.summary.step()) {
    return "its step is not below that of " + name();
  }
  // The steps in the names may start again in each epoch.
  if (!listed.summary.step_given() && EpochInName(listed.path) > EpochInName(anchor.path)) {
    return "its epoch is above that of " + name();
  }
  return "";
}

// Returns the elements of `counted` that have the metric, the best first. Among equals, the latest
// comes first.
std::vector<RetentionDecision*> ByMetric(const v1::Retention& retention,
                                         std::vector<RetentionDecision*> counted) {
  const auto loss = [&](const RetentionDecision* decision) {
    const v1::CheckpointSummary& summary = decision->checkpoint->summary;
    const bool is_scored = summary.scores().contains(retention.metric());
    const auto& metrics = is_scored ? summary.scores() : summary.metrics();
    const auto found = metrics.find(retention.metric());
    if (found == metrics.end()) return std::nan("");
    return retention.maximize() ? -found->second : found->second;
  };
  std::erase_if(counted,
                [&](const RetentionDecision* decision) { return std::isnan(loss(decision)); });
  std::stable_sort(
      counted.begin(), counted.end(),
      [&](const RetentionDecision* a, const RetentionDecision* b) { return loss(a) < loss(b); });
  return counted;
}

void Keep(RetentionDecision& decision, absl::string_view reason) {
  absl::StrAppend(&decision.reason, std::exchange(decision.keep, true) ? ", " : "", reason);
}

// Keeps the checkpoints of the first `steps` different steps in `ordered`. Checkpoints with the
// same step, such as copies, count once.
void KeepFirst(const std::vector<RetentionDecision*>& ordered, size_t steps,
               absl::string_view reason) {
  std::set<int64_t> kept;
  for (RetentionDecision* decision : ordered) {
    if (kept.size() < steps) kept.insert(decision->checkpoint->summary.step());
    if (!kept.contains(decision->checkpoint->summary.step())) continue;
    Keep(*decision, reason);
    decision->relied_on |= kept.size() <= kReliedOnPerRule;
  }
}

void KeepForFollower(const LeaseTerms& follower, const std::vector<RetentionDecision*>& counted) {
  size_t waiting = 0;
  for (RetentionDecision* decision : counted) {
    if (waiting == follower.max_waiting) return;
    if (FromTimestamp(decision->checkpoint->summary.committed_at()) <= follower.after) continue;
    ++waiting;
    Keep(*decision, "a follower has yet to take it");
  }
}

// Returns false once the follower has taken two checkpoints, which means that it has finished with
// one and has had its chance to score it.
bool MayYetScore(const LeaseTerms& follower, const std::vector<RetentionDecision*>& counted) {
  return absl::c_count_if(counted, [&](const RetentionDecision* decision) {
           return FromTimestamp(decision->checkpoint->summary.committed_at()) <= follower.after;
         }) < 2;
}

// Keeps the newest clean checkpoint. If none is clean, keeps the newest checkpoint of unknown
// state, which may be clean.
void KeepNewestClean(const std::vector<RetentionDecision*>& counted) {
  const auto summary = [](const RetentionDecision* decision) -> auto& {
    return decision->checkpoint->summary;
  };
  auto found =
      absl::c_find_if(counted, [&](const RetentionDecision* one) { return summary(one).clean(); });
  const bool is_clean = found != counted.end();
  if (!is_clean) {
    found = absl::c_find_if(
        counted, [&](const RetentionDecision* one) { return !summary(one).has_clean(); });
  }
  if (found == counted.end() || found == counted.begin()) return;
  KeepFirst({*found}, 1,
            is_clean ? "the newest clean checkpoint" : "the newest checkpoint that may be clean");
}

// Fails if the names look like a series to a person but not to the rules. Such a run would
// otherwise fill the disk without a warning.
absl::Status CheckNaming(const std::vector<Listed>& listing, const Listed& anchor) {
  const std::string pattern = NamePattern(anchor.path);
  const auto is_out_of_reach = [&](const Listed& listed) {
    return listed.committed() && !listed.summary.link() && NamePattern(listed.path) == pattern &&
           &listed != &anchor &&
           (!SeriesOf(anchor.path) || !anchor.summary.has_step() ||
            SeriesOf(listed.path) != SeriesOf(anchor.path) ||
            (!anchor.summary.step_given() && listed.summary.step() == anchor.summary.step()));
  };
  if (std::count_if(listing.begin(), listing.end(), is_out_of_reach) < 2) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("names such as ", Quoted(BaseName(anchor.path)),
                                                    " must differ only in a step and an epoch"));
}

}  // namespace

void KeepProtected(const std::vector<Listed>& listing, const std::vector<LeaseTerms>& followers,
                   const std::vector<RetentionDecision*>& counted) {
  if (counted.empty()) return;
  const bool has_steps = counted.front()->checkpoint->summary.has_step();
  KeepFirst(has_steps ? counted : std::vector{counted.front()}, 1, "the newest commit");
  KeepNewestClean(counted);
  for (const LeaseTerms& follower : followers) KeepForFollower(follower, counted);
  std::map<std::string, const Listed*> links;
  for (const Listed& listed : listing) {
    if (listed.summary.link()) links[listed.summary.id()] = &listed;
  }
  for (RetentionDecision* decision : counted) {
    const v1::CheckpointSummary& summary = decision->checkpoint->summary;
    if (summary.pinned()) Keep(*decision, "pinned");
    if (summary.leased()) Keep(*decision, "a reader holds a lease on it");
    if (decision->checkpoint->has_unread_marks)
      Keep(*decision, "its scores or leases cannot be read");
    if (const auto link = links.find(summary.id()); link != links.end()) {
      Keep(*decision, "linked as " + Printable(BaseName(link->second->path)));
    }
  }
}

absl::StatusOr<std::vector<RetentionDecision>> ApplyRetention(
    const v1::Retention& retention, const std::vector<Listed>& listing, const Listed& anchor,
    const std::vector<LeaseTerms>& followers) {
  const bool has_series = SeriesOf(anchor.path) && anchor.summary.has_step();
  std::vector<RetentionDecision> decisions;
  decisions.reserve(listing.size());
  // The decisions that the rules apply to. After the reversal below, the latest is first.
  std::vector<RetentionDecision*> counted;
  for (const Listed& listed : listing) {
    std::string exemption = Exemption(listed, anchor);
    if (!has_series) exemption = "the newest commit's name has no step";
    if (!HasRules(retention)) exemption = "the run has no retention rule";
    decisions.push_back({&listed, !exemption.empty(), exemption});
    if (exemption.empty()) counted.push_back(&decisions.back());
  }
  if (HasRules(retention) && counted.size() <= 1) SK_RETURN_IF_ERROR(CheckNaming(listing, anchor));
  if (counted.empty()) return decisions;
  std::reverse(counted.begin(), counted.end());

  std::vector<RetentionDecision*> ranked;
  if (retention.keep_best() > 0) ranked = ByMetric(retention, counted);
  const auto may_score = [&](const LeaseTerms& follower) { return MayYetScore(follower, counted); };
  if (retention.keep_best() > 0 && ranked.empty() && absl::c_any_of(followers, may_score)) {
    for (RetentionDecision* decision : counted)
      Keep(*decision, "no follower has attached a score yet");
  } else if (retention.keep_best() > 0 && ranked.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("no checkpoint has a value for the metric ", Quoted(retention.metric())));
  }
  std::erase_if(ranked, [](const RetentionDecision* one) {
    return one->checkpoint->summary.has_divergence();
  });
  KeepProtected(listing, followers, counted);
  KeepFirst(counted, retention.keep_last(), absl::StrCat("last ", retention.keep_last()));
  KeepFirst(ranked, retention.keep_best(),
            absl::StrCat("best ", retention.keep_best(), " by ", retention.metric()));
  for (RetentionDecision* decision : counted) {
    const int64_t step = decision->checkpoint->summary.step();
    if (retention.keep_every() > 0 && step % int64_t{retention.keep_every()} == 0) {
      Keep(*decision, absl::StrCat("every ", retention.keep_every()));
    }
    if (!decision->keep) decision->reason = "no rule keeps it";
  }
  return decisions;
}

const Listed* NewestCommit(const std::vector<Listed>& listing) {
  std::map<std::optional<std::string>, size_t> named_alike;
  for (const Listed& listed : listing) ++named_alike[SeriesOf(listed.path)];
  const auto order = [&](const Listed& listed) {
    return std::pair(FromTimestamp(listed.summary.committed_at()),
                     named_alike[SeriesOf(listed.path)]);
  };
  const Listed* newest = nullptr;
  for (const Listed& listed : listing) {
    if (!listed.summary.has_committed_at() || listed.summary.link()) continue;
    if (listed.committed() && (newest == nullptr || order(*newest) <= order(listed))) {
      newest = &listed;
    }
  }
  return newest;
}

}  // namespace shardkeep
