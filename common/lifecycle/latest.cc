#include "common/lifecycle/latest.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/lifecycle/divergence.h"
#include "common/lifecycle/run_files.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/store/retry.h"

namespace shardkeep {
namespace {

// The most times that a run is listed again because its latest checkpoint disappeared while it was
// being examined.
constexpr int kMaxRelistings = 50;

bool IsLoadable(const Listed& listed) {
  return listed.committed() || IsDcpManifest(listed.status());
}

// Returns true for an unreadable folder that is clearly no checkpoint, such as another user's
// "wandb" among checkpoints that are named by their time.
bool IsUnrelated(const Listed& unreadable, const std::vector<Listed>& listing) {
  if (unreadable.summary.has_step() || !absl::IsPermissionDenied(unreadable.status())) return false;
  const std::string pattern = NamePattern(unreadable.path);
  bool has_series = false;
  for (const Listed& other : listing) {
    if (!IsLoadable(other)) continue;
    if (NamePattern(other.path) == pattern) return false;
    has_series |= absl::StrContains(NamePattern(other.path), '#');
  }
  return has_series;
}

// Returns true if one of the latest folders is listed as incomplete but has a manifest. This host
// may have cached the folder while its save was under way.
bool HidesACommit(CheckpointStore& store, const std::vector<Listed>& listing) {
  for (auto it = listing.rbegin(); it != listing.rend() && !it->committed(); ++it) {
    if (it->summary.state() != v1::CheckpointSummary::STATE_INCOMPLETE) continue;
    const absl::StatusOr<FileInfo> folder = store.blobs().Stat(it->path);
    if (!folder.ok()) continue;
    const std::string manifest = JoinPath(it->path, kManifestName);
    const auto look = [&] { return store.blobs().OpenFile(manifest).status(); };
    if (LookPastCaches(store.blobs(), manifest, ReadPatience(folder->changed_at), look).ok())
      return true;
  }
  return false;
}

// Examines the checkpoint that ResumeOrder chooses. Returns false if a checkpoint has disappeared
// since the listing, in which case a later one may have been committed.
bool ExamineLatest(CheckpointStore& store, const ResumeChoice& choice,
                   std::vector<Listed>& listing) {
  while (true) {
    const absl::StatusOr<std::vector<const Listed*>> order = ResumeOrder(listing, choice);
    if (!order.ok() || order->empty() || order->back()->examined) return true;
    const std::string path = order->back()->path;
    ExamineSome(store, {path}, listing);
    const auto now = absl::c_find_if(listing, [&](const Listed& one) { return one.path == path; });
    if (now == listing.end() || absl::IsNotFound(now->status())) return false;
  }
}

}  // namespace

absl::StatusOr<std::vector<Listed>> ListRunToResume(CheckpointStore& store, const std::string& run,
                                                    const ResumeChoice& choice) {
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, ListRunQuickly(store, run));
  if (listing.empty() && Examine(store, run)) {
    return Invalid(Printable(run), " is itself a checkpoint; its run is the folder above it");
  }
  bool stale = HidesACommit(store, listing);
  for (int i = 0; stale || !ExamineLatest(store, choice, listing); ++i, stale = false) {
    if (i == kMaxRelistings) return absl::UnavailableError(Printable(run) + " keeps changing");
    SK_ASSIGN_OR_RETURN(listing, ListRunQuickly(store, run));
  }
  return listing;
}

absl::StatusOr<std::vector<const Listed*>> ResumeOrder(const std::vector<Listed>& listing,
                                                       const ResumeChoice& choice) {
  std::vector<const Listed*> order;
  const Listed* diverged = nullptr;
  for (auto it = listing.rbegin(); it != listing.rend(); ++it) {
    const v1::CheckpointSummary& summary = it->summary;
    if (summary.state() == v1::CheckpointSummary::STATE_INCOMPLETE) continue;
    if (choice.has_failed && choice.has_failed(*it)) continue;
    if (choice.clean && summary.has_divergence()) {
      diverged = &*it;
    } else if (IsLoadable(*it)) {
      order.push_back(&*it);
      return order;
    } else if (summary.state() == v1::CheckpointSummary::STATE_DAMAGED) {
      order.push_back(&*it);
    } else if (!IsUnrelated(*it, listing)) {
      return it->status();
    }
  }
  if (diverged == nullptr || !order.empty()) return order;
  return absl::FailedPreconditionError(
      absl::StrCat("no clean checkpoint is left in ", Printable(ParentPath(diverged->path)), ": ",
                   DescribeDivergence(diverged->summary.divergence())));
}

std::string DivergenceNotice(const std::vector<Listed>& listing, const Listed& chosen) {
  if (!chosen.summary.has_divergence()) return "";
  const auto clean = ResumeOrder(listing, {.clean = true}).value_or(std::vector<const Listed*>());
  const std::string advice =
      clean.empty() || !IsLoadable(*clean.back())
          ? "The run has no clean checkpoint to resume from"
          : absl::StrCat("To resume from ", Printable(BaseName(clean.back()->path)),
                         " instead, ask for the latest clean checkpoint: clean=True, or --clean");
  return absl::StrCat(Printable(chosen.path),
                      " is not clean: ", DescribeDivergence(chosen.summary.divergence()), ". ",
                      advice);
}

v1::RunSummary SummarizeRun(CheckpointStore& store, const std::string& run,
                            const std::vector<Listed>& listing, const ResumeChoice& choice) {
  v1::RunSummary summary;
  summary.set_path(PathToText(run));
  for (const Listed& listed : listing) {
    if (!listed.committed() || listed.summary.link()) continue;
    summary.set_checkpoint_count(summary.checkpoint_count() + 1);
    summary.set_total_bytes(summary.total_bytes() + listed.summary.total_bytes());
  }
  if (const absl::StatusOr<v1::Retention> retention = ReadRetention(store.blobs(), run);
      !retention.ok()) {
    summary.add_warnings(MessageText(retention.status().message()));
  } else if (HasRules(*retention)) {
    *summary.mutable_retention() = *retention;
  }
  const absl::StatusOr<std::vector<const Listed*>> order = ResumeOrder(listing, choice);
  absl::Status status = order.status();
  for (const Listed* listed : order.value_or(std::vector<const Listed*>())) {
    if (IsLoadable(*listed)) {
      *summary.mutable_latest() = listed->summary;
      const std::string notice = DivergenceNotice(listing, *listed);
      if (!notice.empty()) summary.add_warnings(MessageText(notice));
      return summary;
    }
    summary.add_warnings("passed over a damaged checkpoint: " + listed->summary.error());
    status = Damaged("every checkpoint in ", Printable(run), " is damaged");
  }
  summary.set_code(static_cast<uint32_t>(status.code()));
  summary.set_error(MessageText(status.message()));
  return summary;
}

}  // namespace shardkeep
