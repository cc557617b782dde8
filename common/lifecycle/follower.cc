#include "common/lifecycle/follower.h"

#include "absl/algorithm/container.h"
#include "common/base/status.h"
#include "common/lifecycle/latest.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// The ids of checkpoints that are gone are forgotten once the follower has this many more ids than
// the run has checkpoints. They are not forgotten at once, because one listing may miss a
// checkpoint that is still there.
constexpr size_t kSpareIds = 1000;

absl::Time TimeOf(const Listed& listed) { return FromTimestamp(listed.summary.committed_at()); }

}  // namespace

absl::StatusOr<Follower> Follower::Start(CheckpointStore& store, absl::string_view run,
                                         const Options& options) {
  SK_ASSIGN_OR_RETURN(std::string clean, CleanPath(run));
  Follower follower(store, std::move(clean), options);
  absl::StatusOr<std::vector<Listed>> listing = ListRunToResume(store, follower.run_);
  if (absl::IsNotFound(listing.status())) listing.emplace();
  SK_ASSIGN_OR_RETURN(follower.listing_, std::move(listing));
  LeaseTerms terms{options.lease, options.max_waiting};
  absl::Time first_wanted = absl::InfiniteFuture();
  for (const Listed& listed : follower.listing_) {
    if (!listed.committed()) continue;
    if (options.after_step && listed.summary.has_step() &&
        listed.summary.step() > *options.after_step) {
      first_wanted = std::min(first_wanted, TimeOf(listed));
    } else {
      follower.done_.insert(listed.summary.id());
      terms.after = std::max(terms.after, TimeOf(listed));
    }
  }
  terms.after = std::min(terms.after, first_wanted - absl::Microseconds(1));
  follower.waiting_ = Lease::OnRun(store, follower.run_, terms);
  return follower;
}

absl::StatusOr<std::vector<const Listed*>> Follower::ListWaiting() {
  absl::StatusOr<std::vector<Listed>> listing =
      ListRunQuickly(*store_, run_, std::exchange(listing_, {}));
  if (absl::IsNotFound(listing.status())) listing.emplace();
  SK_ASSIGN_OR_RETURN(listing_, std::move(listing));
  std::vector<const Listed*> waiting;
  std::set<std::string> present;
  const bool forgets = done_.size() > listing_.size() + kSpareIds;
  for (const Listed& listed : listing_) {
    if (!done_.contains(listed.summary.id())) {
      if (listed.committed()) waiting.push_back(&listed);
    } else if (forgets) {
      present.insert(listed.summary.id());
    }
  }
  if (forgets) done_ = std::move(present);
  // A link such as "latest" has the id of the folder that it leads to. Sort the folder first, so
  // that the folder is taken and the link is skipped.
  const auto order = [](const Listed* one) { return std::pair(TimeOf(*one), one->summary.link()); };
  absl::c_stable_sort(waiting, [&](auto* a, auto* b) { return order(a) < order(b); });
  return waiting;
}

absl::StatusOr<std::optional<Follower::Taken>> Follower::Next() {
  in_hand_.reset();
  SK_ASSIGN_OR_RETURN(const std::vector<const Listed*> waiting, ListWaiting());
  for (const Listed* listed : waiting) {
    std::unique_ptr<Lease> lease = Lease::OnCheckpoint(*store_, listed->path, options_.lease);
    std::optional<Listed> now = Examine(*store_, listed->path);
    if (now && now->summary.state() == v1::CheckpointSummary::STATE_UNREADABLE)
      return now->status();
    if (now && absl::IsDataLoss(now->status())) done_.insert(listed->summary.id());
    if (!now || !now->committed() || !done_.insert(now->summary.id()).second) continue;
    in_hand_ = std::move(lease);
    if (waiting_) waiting_->SetAfter(TimeOf(*listed));
    return Taken{*std::move(now), in_hand_ != nullptr};
  }
  return std::nullopt;
}

}  // namespace shardkeep
