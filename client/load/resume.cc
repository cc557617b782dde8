#include "client/load/resume.h"

#include <algorithm>
#include <set>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/leaf.h"
#include "common/format/manifest_file.h"
#include "common/lifecycle/latest.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// A reader that cannot take a lease may lose one checkpoint after another to the retention.
constexpr int kMaxLostCheckpoints = 50;

}  // namespace

absl::StatusOr<std::optional<Resumption::Candidate>> Resumption::Agree(
    const std::function<absl::Status()>& settle) {
  const auto has_failed = [&](const Listed& listed) {
    return std::any_of(damaged_.begin(), damaged_.end(), [&](const Candidate& one) {
      return one.path == listed.path && one.id == listed.summary.id();
    });
  };
  const auto choose = [&]() -> absl::StatusOr<State> {
    SK_RETURN_IF_ERROR(settle());
    SK_ASSIGN_OR_RETURN(const std::string run, CleanPath(run_));
    const ResumeChoice choice{options_.clean, has_failed};
    const absl::StatusOr<std::vector<Listed>> listing =
        ListRunToResume(stores_.For(run), run, choice);
    if (absl::IsNotFound(listing.status())) return State();
    SK_RETURN_IF_ERROR(listing.status());
    SK_ASSIGN_OR_RETURN(const std::vector<const Listed*> order, ResumeOrder(*listing, choice));
    if (order.empty()) return State();
    const Listed& first = *order.front();
    return List{
        {Bytes{first.path}, Bytes{first.summary.id()}, Bytes{DivergenceNotice(*listing, first)}}};
  };
  SK_ASSIGN_OR_RETURN(const State agreed, ranks_.BroadcastFrom(choose));
  if (agreed.is<None>()) return std::nullopt;
  const auto item = [&](size_t i) { return agreed.as<List>().items.at(i).as<Bytes>().data; };
  return Candidate{item(0), item(1), item(2)};
}

absl::StatusOr<std::optional<std::string>> Resumption::First(
    const std::function<absl::Status()>& settle) {
  SK_ASSIGN_OR_RETURN(const std::optional<Candidate> first, Agree(settle));
  if (!first) return std::nullopt;
  current_ = *first;
  return current_.path;
}

absl::StatusOr<std::optional<std::string>> Resumption::After(const absl::Status& failure) {
  const bool may_be_lost = absl::IsNotFound(failure) || absl::IsFailedPrecondition(failure) ||
                           absl::IsUnavailable(failure);
  if (absl::IsDataLoss(failure)) {
    damaged_.push_back(current_);
    damage_.push_back(absl::StrCat("passed over a damaged checkpoint: ", failure.message()));
  } else if (!may_be_lost || ++lost_ > kMaxLostCheckpoints) {
    return std::nullopt;
  }
  SK_ASSIGN_OR_RETURN(const std::optional<Candidate> next, Agree(absl::OkStatus));
  if (!next && absl::IsDataLoss(failure)) {
    return Damaged("every checkpoint in ", Printable(run_), " is damaged; first it ", damage_[0]);
  }
  if (!next || (next->path == current_.path && next->id == current_.id)) return std::nullopt;
  current_ = *next;
  return current_.path;
}

std::vector<std::string> Resumption::Warnings() const {
  std::vector<std::string> warnings = damage_;
  if (!current_.notice.empty()) warnings.push_back(current_.notice);
  return warnings;
}

absl::Status Resumption::CheckNoneOverwritten(const std::vector<std::string>& missing) {
  if (damaged_.empty()) return absl::OkStatus();
  const auto check = [&]() -> absl::StatusOr<State> {
    const std::set<std::string> left(missing.begin(), missing.end());
    for (size_t i = 0; !left.empty() && i < damaged_.size(); ++i) {
      const absl::StatusOr<v1::Manifest> manifest =
          stores_.For(damaged_[i].path).Open(damaged_[i].path);
      // Nothing was read from one whose manifest is damaged or lost.
      if (absl::IsDataLoss(manifest.status())) continue;
      SK_RETURN_IF_ERROR(manifest.status());
      for (const v1::Entry& entry : manifest->structure().entries()) {
        if (!left.contains(FlatKey(entry.leaf()))) continue;
        return Damaged(Quoted(FlatKey(entry.leaf())),
                       " may have been overwritten from the damaged ", Printable(damaged_[i].path),
                       ", and the checkpoint before lacks it. Remove the ",
                       "damaged one with `shardkeep rm`, and start again");
      }
    }
    return State();
  };
  return ranks_.GatherFrom(check).status();
}

}  // namespace shardkeep
