#include "common/lifecycle/discard.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_replace.h"
#include "common/format/step_in_name.h"

namespace shardkeep {
namespace {

// The framework has chosen the checkpoint, so any number in the names may vary, such as a loss.
std::string LoosePattern(absl::string_view path) {
  return absl::StrReplaceAll(NamePattern(WithoutVersion(path)), {{"=-#", "=#"}});
}

}  // namespace

std::vector<RetentionDecision> DecideDiscard(const std::vector<Listed>& listing,
                                             const Listed& unwanted,
                                             const std::vector<LeaseTerms>& followers) {
  const std::string pattern = LoosePattern(unwanted.path);
  std::vector<RetentionDecision> decisions;
  for (auto it = listing.rbegin(); it != listing.rend(); ++it) {
    if (&*it == &unwanted ||
        (it->committed() && !it->summary.link() && LoosePattern(it->path) == pattern)) {
      decisions.push_back({&*it, false, ""});
    }
  }
  std::vector<RetentionDecision*> counted;
  for (RetentionDecision& decision : decisions) {
    if (decision.checkpoint->committed()) counted.push_back(&decision);
  }
  KeepProtected(listing, followers, counted);
  RetentionDecision own = *absl::c_find_if(
      decisions, [&](const RetentionDecision& one) { return one.checkpoint == &unwanted; });
  if (own.keep) return {own};
  if (counted.empty()) return {{&unwanted, true, "no other checkpoint can take its place"}};
  std::erase_if(decisions, [](const RetentionDecision& one) { return !one.relied_on; });
  decisions.insert(decisions.begin(), std::move(own));
  return decisions;
}

}  // namespace shardkeep
