#include "common/lifecycle/order.h"

#include <set>
#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "common/format/step_in_name.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

std::optional<int64_t> EpochOfGuessedStep(const Listed& listed) {
  const bool is_guessed = listed.summary.has_step() && !listed.summary.step_given();
  return is_guessed ? EpochInName(listed.path) : std::nullopt;
}

// Returns true if a later epoch has a lower step in the names, as with "epoch1_step900" and
// "epoch2_step50".
bool StepsRestartInEachEpoch(const std::vector<Listed>& listing) {
  std::vector<std::pair<int64_t, int64_t>> epochs_and_steps;
  for (const Listed& listed : listing) {
    if (const std::optional<int64_t> epoch = EpochOfGuessedStep(listed)) {
      epochs_and_steps.emplace_back(*epoch, listed.summary.step());
    }
  }
  absl::c_sort(epochs_and_steps);
  return !absl::c_is_sorted(epochs_and_steps,
                            [](const auto& a, const auto& b) { return a.second < b.second; });
}

}  // namespace

void SortRun(std::vector<Listed>& listing) {
  struct Place {
    int64_t step;
    absl::Time time;
    bool is_folder;
    size_t index;
    auto Key() const { return std::tie(step, time, is_folder, index); }
    bool operator<(const Place& other) const { return Key() < other.Key(); }
  };
  // The number that ends "epoch2-batch50" is not a step if the run also has "epoch1-batch900".
  std::vector<std::string> other_numbers(listing.size());
  std::set<absl::string_view> distinct;
  for (size_t i = 0; i < listing.size(); ++i) {
    const v1::CheckpointSummary& summary = listing[i].summary;
    if (!summary.has_step()) continue;
    if (!summary.step_given() && TrailingNumber(listing[i].path) == summary.step()) {
      other_numbers[i] = NumbersBesideStep(listing[i].path);
    }
    distinct.insert(other_numbers[i]);
  }
  const bool steps_restart = StepsRestartInEachEpoch(listing);
  std::vector<Place> by_step;
  std::vector<Place> by_time;
  for (size_t i = 0; i < listing.size(); ++i) {
    const v1::CheckpointSummary& summary = listing[i].summary;
    const bool has_step = summary.has_step() &&
                          (other_numbers[i].empty() || distinct.size() == 1) &&
                          !(steps_restart && EpochOfGuessedStep(listing[i]));
    // A damaged manifest gives no commit time, and may have been the newest.
    const absl::Time time =
        summary.has_committed_at() ? FromTimestamp(summary.committed_at()) : absl::InfiniteFuture();
    (has_step ? by_step : by_time)
        .push_back({has_step ? summary.step() : 0, time, !summary.link(), i});
  }
  absl::c_sort(by_step);
  absl::c_sort(by_time);
  std::vector<size_t> latest_first;
  std::vector<size_t> unnumbered;
  for (auto next = by_time.rbegin(); next != by_time.rend() || !by_step.empty();) {
    if (next != by_time.rend() && !by_step.empty() &&
        absl::c_none_of(BaseName(listing[next->index].path), absl::ascii_isdigit)) {
      unnumbered.push_back(next++->index);
    } else if (next != by_time.rend() && (by_step.empty() || next->time > by_step.back().time)) {
      latest_first.push_back(next++->index);
    } else {
      latest_first.push_back(by_step.back().index);
      by_step.pop_back();
      if (by_step.empty()) absl::c_copy(unnumbered, std::back_inserter(latest_first));
    }
  }
  std::vector<Listed> sorted;
  sorted.reserve(listing.size());
  for (auto it = latest_first.rbegin(); it != latest_first.rend(); ++it) {
    sorted.push_back(std::move(listing[*it]));
  }
  listing = std::move(sorted);
}

}  // namespace shardkeep
