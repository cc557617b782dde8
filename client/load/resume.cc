#include "client/load/resume.h"

#include <algorithm>
#include <set>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/leaf.h"
#include "common/lifecycle/damage.h"
#include "common/lifecycle/latest.h"
#include "common/store/location.h"
#include "common/store/side_files.h"

namespace shardkeep {
namespace {

// A reader that cannot take a lease may lose one checkpoint after another to the retention.
constexpr int kMaxLostCheckpoints = 50;

struct ResumeCandidate {
  std::string path, id;
  // The warning to give if the checkpoint is not clean, or empty.
  std::string divergence;
  // What is wrong with the side files, which a load does not read, or empty.
  std::string side_file_damage;
  std::optional<int64_t> step;
};

// Returns a description of the damage to the side files, or an empty string if none is proven.
std::string FindSideFileDamage(CheckpointStore& store, const Listed& listed) {
  const std::string& id = listed.summary.id();
  // The listing has seen the pack of a committed checkpoint, if its manifest names one.
  if (id.empty() ||
      (listed.committed() && !store.blobs().KindOf(SideFilePackPath(listed.path, id)).ok())) {
    return "";
  }
  const absl::StatusOr<v1::Manifest> manifest = store.Open(listed.path);
  if (!manifest.ok()) return "";
  const absl::Status status = ReadCheckedSideFiles(store.blobs(), listed.path, *manifest).status();
  if (DeservesDamageMark(status)) {
    MarkDamaged(store.blobs(), listed.path, manifest->commit().id(), /*damaged=*/true);
  }
  return absl::IsDataLoss(status) ? std::string(status.message()) : "";
}

// Runs on rank 0. Returns the fields of the next candidate as a list, or None if there is none.
absl::StatusOr<State> ChooseCandidate(Stores& stores, const std::string& given_run, bool clean,
                                      const std::vector<ResumeCandidate>& damaged,
                                      const std::function<bool(const Listed&)>& is_rolled_back) {
  const auto has_failed = [&](const Listed& listed) {
    if (is_rolled_back && is_rolled_back(listed)) return true;
    return std::any_of(damaged.begin(), damaged.end(), [&](const ResumeCandidate& one) {
      return one.path == listed.path && one.id == listed.summary.id();
    });
  };
  SK_ASSIGN_OR_RETURN(const std::string run, CleanPath(given_run));
  const ResumeChoice choice{clean, has_failed};
  const absl::StatusOr<std::vector<Listed>> listing = ListRunToResume(stores.For(run), run, choice);
  if (absl::IsNotFound(listing.status())) return State();
  SK_RETURN_IF_ERROR(listing.status());
  SK_ASSIGN_OR_RETURN(const std::vector<const Listed*> order, ResumeOrder(*listing, choice));
  if (order.empty()) {
    if (!is_rolled_back || std::none_of(listing->begin(), listing->end(), is_rolled_back))
      return State();
    // Starting from nothing would overwrite them, and only a person can tell whether they matter.
    return absl::FailedPreconditionError(absl::StrCat(
        "the only checkpoints left in ", Printable(run),
        " belong to a history that was rolled back. To resume from them, use load_latest; to start "
        "anew, remove them"));
  }
  const Listed& first = *order.front();
  return List{{Bytes{first.path}, Bytes{first.summary.id()},
               Bytes{DivergenceNotice(*listing, first)},
               Bytes{FindSideFileDamage(stores.For(run), first)},
               first.summary.has_step() ? State(first.summary.step()) : State()}};
}

// A failed load may have written to any key of its checkpoint. Returns DataLoss if one of the
// `missing` keys, which the successful load has left alone, is in a damaged checkpoint.
absl::Status CheckNoneOverwritten(Stores& stores, const std::vector<ResumeCandidate>& damaged,
                                  const std::vector<std::string>& missing) {
  if (missing.empty()) return absl::OkStatus();
  const std::set<std::string> left(missing.begin(), missing.end());
  for (const ResumeCandidate& checkpoint : damaged) {
    const absl::StatusOr<v1::Manifest> manifest = stores.For(checkpoint.path).Open(checkpoint.path);
    // Nothing was read from a checkpoint whose manifest is damaged or lost.
    if (absl::IsDataLoss(manifest.status())) continue;
    SK_RETURN_IF_ERROR(manifest.status());
    for (const v1::Entry& entry : manifest->structure().entries()) {
      if (!left.contains(FlatKey(entry.leaf()))) continue;
      return Damaged(Quoted(FlatKey(entry.leaf())), " may have been overwritten from the damaged ",
                     Printable(checkpoint.path), ", and the checkpoint before lacks it. Remove ",
                     "the damaged one with `shardkeep rm`, and start again");
    }
  }
  return absl::OkStatus();
}

bool MayHaveBeenRemoved(const absl::Status& failure) {
  return absl::IsNotFound(failure) || absl::IsFailedPrecondition(failure) ||
         absl::IsUnavailable(failure);
}

}  // namespace

absl::StatusOr<std::optional<Resumed>> ResumeRun(Collectives ranks, Stores& stores,
                                                 const std::string& run,
                                                 const ResumeOptions& options,
                                                 const ResumeSteps& steps) {
  std::vector<ResumeCandidate> damaged;
  const auto agree = [&](bool is_first) -> absl::StatusOr<std::optional<ResumeCandidate>> {
    const auto choose = [&]() -> absl::StatusOr<State> {
      if (is_first) SK_RETURN_IF_ERROR(steps.before_listing());
      return ChooseCandidate(stores, run, options.clean, damaged, steps.is_rolled_back);
    };
    SK_ASSIGN_OR_RETURN(const State agreed, ranks.BroadcastFrom(choose));
    if (agreed.is<None>()) return std::nullopt;
    const auto field = [&](size_t i) { return agreed.as<List>().items.at(i).as<Bytes>().data; };
    const State& step = agreed.as<List>().items.at(4);
    return ResumeCandidate{field(0), field(1), field(2), field(3),
                           step.is<None>() ? std::nullopt : std::optional(step.as<int64_t>())};
  };

  SK_ASSIGN_OR_RETURN(std::optional<ResumeCandidate> first, agree(/*is_first=*/true));
  if (!first) return std::nullopt;
  ResumeCandidate current = *std::move(first);
  Resumed resumed;
  for (int lost = 0;;) {
    const bool is_tried = current.side_file_damage.empty();
    absl::Status status = is_tried ? steps.load(current.path) : Damaged(current.side_file_damage);
    if (status.ok()) break;
    // A rank that went on alone would wait for ranks that have left the call.
    if (is_tried && !steps.failed_on_all_ranks()) return status;
    if (absl::IsDataLoss(status)) {
      damaged.push_back(current);
      resumed.warnings.push_back(
          absl::StrCat("passed over a damaged checkpoint: ", status.message()));
      if (steps.log_damage) steps.log_damage(resumed.warnings.back());
    } else if (!MayHaveBeenRemoved(status) || ++lost > kMaxLostCheckpoints) {
      return status;
    }
    SK_ASSIGN_OR_RETURN(std::optional<ResumeCandidate> next, agree(/*is_first=*/false));
    if (!next && absl::IsDataLoss(status)) {
      return Damaged("every checkpoint in ", Printable(run), " is damaged; first it ",
                     resumed.warnings[0]);
    }
    if (!next || (next->path == current.path && next->id == current.id)) return status;
    current = *std::move(next);
  }

  if (!damaged.empty()) {
    const std::vector<std::string> missing = steps.missing_keys();
    const auto check = [&]() -> absl::StatusOr<State> {
      SK_RETURN_IF_ERROR(CheckNoneOverwritten(stores, damaged, missing));
      return State();
    };
    SK_RETURN_IF_ERROR(ranks.GatherFrom(check).status());
  }
  if (!current.divergence.empty()) resumed.warnings.push_back(current.divergence);
  resumed.step = current.step;
  return resumed;
}

}  // namespace shardkeep
