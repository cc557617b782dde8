#include "common/lifecycle/run_manager.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/lifecycle/damage.h"
#include "common/lifecycle/discard.h"
#include "common/lifecycle/latest.h"
#include "common/lifecycle/retention.h"
#include "common/lifecycle/run_files.h"
#include "common/lifecycle/shared_files.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

constexpr absl::Duration kDefaultMinAge = absl::Hours(1);

v1::CleanupReply::Item& AddItem(v1::CleanupReply& reply, const std::string& path, uint64_t bytes,
                                const std::string& reason) {
  v1::CleanupReply::Item& item = *reply.add_items();
  item.set_path(PathToText(path));
  item.set_action(v1::CleanupReply::Item::ACTION_KEEP);
  item.set_reason(reason);
  item.set_bytes(bytes);
  return item;
}

void WarnUnapplied(const absl::Status& cause, v1::CleanupReply& reply) {
  reply.add_warnings("the retention removed nothing: " + MessageText(cause.message()));
}

// Returns the whole checkpoints that are named like `path`, and that are kept or else are removed.
std::vector<std::string> PathsBeside(const std::string& path,
                                     const std::vector<RetentionDecision>& decisions, bool kept) {
  std::vector<std::string> paths;
  for (const RetentionDecision& decision : decisions) {
    const Listed& other = *decision.checkpoint;
    if (decision.keep == kept && other.committed() &&
        (!kept || NamePattern(other.path) == NamePattern(path))) {
      paths.push_back(other.path);
    }
  }
  return paths;
}

// Before any checkpoint is removed, checks the checkpoints that stay in its place more closely than
// the listing did. Returns Aborted if one of them has been removed or replaced meanwhile, for
// example by the pruning after a later commit.
absl::Status CheckReliedOn(CheckpointStore& store, const std::vector<RetentionDecision>& decisions,
                           bool dry_run) {
  if (std::all_of(decisions.begin(), decisions.end(), std::mem_fn(&RetentionDecision::keep)))
    return absl::OkStatus();
  for (const RetentionDecision& decision : decisions) {
    if (!decision.relied_on) continue;
    const std::string& path = decision.checkpoint->path;
    const absl::StatusOr<v1::Manifest> manifest = ReadManifest(store.blobs(), path);
    if (absl::IsNotFound(manifest.status())) return absl::AbortedError("");
    SK_RETURN_IF_ERROR(manifest.status());
    absl::Status status = CheckShardFiles(store.blobs(), path, *manifest, SIZE_MAX);
    if (status.ok()) {
      status =
          CheckLastCopies(store.blobs(), {path, *manifest}, PathsBeside(path, decisions, false),
                          PathsBeside(path, decisions, true));
    }
    if (absl::IsDataLoss(status) &&
        ReadManifest(store.blobs(), path).value_or(v1::Manifest()).commit().id() !=
            manifest->commit().id()) {
      return absl::AbortedError("");
    }
    if (DeservesDamageMark(status) && !dry_run)
      MarkDamaged(store.blobs(), path, manifest->commit().id(), true);
    // The checkpoint's commit may still be under way, and not yet be durable.
    if (status.ok() && !dry_run) status = store.Confirm(path, manifest->commit().id());
    if (absl::IsNotFound(status)) return absl::AbortedError("");
    SK_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

// Repeats `decide` until every checkpoint that is to be removed, and every checkpoint that is
// relied on in its place, has been examined. `decide` gets the element of `listing` that is the
// checkpoint `anchor`. Returns Aborted if `listing` no longer has that checkpoint in the same
// state.
absl::StatusOr<std::vector<RetentionDecision>> DecideOnExamined(
    CheckpointStore& store, const Listed& anchor, std::vector<Listed>& listing,
    absl::FunctionRef<absl::StatusOr<std::vector<RetentionDecision>>(const Listed&)> decide) {
  while (true) {
    const auto found = std::find_if(listing.begin(), listing.end(), [&](const Listed& listed) {
      return listed.path == anchor.path && listed.summary.state() == anchor.summary.state() &&
             listed.summary.id() == anchor.summary.id();
    });
    if (found == listing.end()) return absl::AbortedError("");
    SK_ASSIGN_OR_RETURN(std::vector<RetentionDecision> decisions, decide(*found));
    if (std::all_of(decisions.begin(), decisions.end(), std::mem_fn(&RetentionDecision::keep)))
      return decisions;
    std::set<std::string> paths;
    for (const RetentionDecision& decision : decisions) {
      const bool matters = !decision.keep || decision.relied_on;
      if (matters && !decision.checkpoint->examined) paths.insert(decision.checkpoint->path);
    }
    if (paths.empty()) return decisions;
    ExamineSome(store, paths, listing);
  }
}

absl::StatusOr<Listed> RequireCheckpoint(CheckpointStore& store, const std::string& path) {
  SK_RETURN_IF_ERROR(store.blobs().KindOf(path).status());
  if (std::optional<Listed> listed = Examine(store, path)) return *std::move(listed);
  return absl::NotFoundError(Printable(path) + " is not a checkpoint");
}

}  // namespace

absl::StatusOr<std::string> RunManager::Resolve(const std::string& text) const {
  SK_ASSIGN_OR_RETURN(const std::string path, PathFromText(text));
  return stores_.Resolve(path);
}

absl::StatusOr<std::vector<Listed>> RunManager::ListAsRun(const std::string& run) const {
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, list_(run));
  if (listing.empty() && HasMetadata(stores_.For(run).blobs(), run)) {
    return Invalid(Printable(run), " is itself a checkpoint; its run is the folder above it");
  }
  return listing;
}

absl::StatusOr<v1::CheckpointsReply> RunManager::ListCheckpoints(
    const v1::CheckpointsRequest& request) const {
  SK_ASSIGN_OR_RETURN(const std::string run, Resolve(request.run()));
  CheckpointStore& store = stores_.For(run);
  const ResumeChoice choice{.clean = request.clean()};
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing,
                      request.latest_only() ? ListRunToResume(store, run, choice) : ListAsRun(run));
  v1::CheckpointsReply reply;
  *reply.mutable_run() = SummarizeRun(store, run, listing, choice);
  if (request.latest_only()) {
    reply.mutable_run()->clear_checkpoint_count();
    reply.mutable_run()->clear_total_bytes();
    return reply;
  }
  std::sort(listing.begin(), listing.end(),
            [](const Listed& a, const Listed& b) { return a.summary.path() < b.summary.path(); });
  for (const Listed& listed : listing) {
    if (listed.summary.path() < request.page().token()) continue;
    if (static_cast<size_t>(reply.checkpoints_size()) == PageSize(request.page())) {
      reply.set_next_page_token(listed.summary.path());
      break;
    }
    *reply.add_checkpoints() = listed.summary;
  }
  return reply;
}

absl::StatusOr<v1::CheckpointSummary> RunManager::SetPin(const v1::PinRequest& request) const {
  SK_ASSIGN_OR_RETURN(const std::string path, Resolve(request.path()));
  CheckpointStore& store = stores_.For(path);
  SK_ASSIGN_OR_RETURN(Listed listed, RequireCheckpoint(store, path));
  SK_RETURN_IF_ERROR(request.pinned() ? store.Pin(path) : store.Unpin(path));
  listed.summary.set_pinned(request.pinned());
  return std::move(listed.summary);
}

absl::StatusOr<v1::Retention> RunManager::SetRetention(const v1::RetentionRequest& request) const {
  SK_ASSIGN_OR_RETURN(const std::string run, Resolve(request.run()));
  CheckpointStore& store = stores_.For(run);
  SK_RETURN_IF_ERROR(WriteRetention(store.blobs(), run, request.retention()));
  return request.retention();
}

void RunManager::TryRemoval(const std::string& path, bool dry_run,
                            absl::FunctionRef<absl::Status()> remove, Item& item) const {
  const PathLocks::Lock lock = locks_.TryLockExclusive(path);
  if (!lock) {
    item.set_reason("a save, a load or a removal is using it");
    return;
  }
  const absl::StatusOr<std::string> resolved = stores_.Resolve(path);
  absl::Status status = resolved.status();
  if (resolved.ok() && *resolved != path) status = absl::AbortedError("it has become a link");
  if (status.ok() && !dry_run) status = remove();
  if (!status.ok()) item.set_reason(MessageText(status.message()));
  if (!absl::IsAborted(status))
    item.set_action(status.ok() ? Item::ACTION_REMOVE : Item::ACTION_FAIL);
}

absl::StatusOr<v1::CleanupReply> RunManager::Remove(const v1::RemoveRequest& request) const {
  SK_ASSIGN_OR_RETURN(const std::string path, Resolve(request.path()));
  CheckpointStore& store = stores_.For(path);
  SK_ASSIGN_OR_RETURN(const std::string given, PathFromText(request.path()));
  // Refuse a link such as `latest`. The user may mean to remove only the link, as the shell's rm
  // would.
  const absl::StatusOr<std::string> parent = stores_.Resolve(ParentPath(given));
  if (parent.ok() && *parent != path && JoinPath(*parent, BaseName(given)) != path) {
    return absl::FailedPreconditionError(absl::StrCat(
        Printable(given), " is a link; to remove the checkpoint, name it as ", Printable(path)));
  }
  SK_ASSIGN_OR_RETURN(const Listed listed, RequireCheckpoint(store, path));
  const auto refuse = [&](absl::string_view cause) {
    return absl::FailedPreconditionError(absl::StrCat(Printable(path), " stays: ", cause));
  };
  SK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, ShardIds(store.blobs(), path));
  if (listed.summary.pinned()) return refuse("it is pinned; `shardkeep unpin` it first");
  if (listed.summary.leased()) return refuse("a reader holds a lease on it");
  // If the folder has no shards either, a manifest that cannot be decoded may be another program's
  // file.
  if (listed.summary.state() == v1::CheckpointSummary::STATE_UNREADABLE ||
      (listed.summary.id().empty() && ids.empty())) {
    return refuse(listed.summary.error());
  }
  v1::CleanupReply reply;
  reply.set_dry_run(request.dry_run());
  Item& item = AddItem(reply, path, listed.summary.total_bytes(), "");
  const auto remove = [&] { return store.Remove(path, listed.summary.id(), ids); };
  TryRemoval(path, request.dry_run(), remove, item);
  if (item.action() == Item::ACTION_KEEP) return refuse(item.reason());
  // A bucket may keep a tombstone under the manifest's name.
  const auto is_foreign = [](const FolderEntry& entry) { return entry.name != kManifestName; };
  if (!request.dry_run() && item.action() == Item::ACTION_REMOVE &&
      absl::c_any_of(store.blobs().List(path).value_or(std::vector<FolderEntry>()), is_foreign)) {
    item.set_reason("the folder stays, with files that Shardkeep did not write");
  }
  return reply;
}

void RunManager::Retain(const v1::Retention& retention, const Listed& anchor,
                        std::vector<Listed>& listing, v1::CleanupReply& reply) const {
  CheckpointStore& store = stores_.For(anchor.path);
  const auto followers =
      FollowersOf(store.blobs(), ParentPath(anchor.path),
                  reply.dry_run() ? ExpiredLeases::kLeave : ExpiredLeases::kRemove);
  if (!followers.ok()) return WarnUnapplied(followers.status(), reply);
  const absl::StatusOr<std::vector<RetentionDecision>> decisions = DecideOnExamined(
      store, anchor, listing,
      [&](const Listed& found) { return ApplyRetention(retention, listing, found, *followers); });
  for (Listed& listed : listing) {
    if (!std::exchange(listed.deserves_damage_mark, false) || reply.dry_run()) continue;
    MarkDamaged(store.blobs(), listed.path, listed.summary.id(), /*damaged=*/true);
  }
  const absl::Status sound =
      decisions.ok() ? CheckReliedOn(store, *decisions, reply.dry_run()) : decisions.status();
  if (!sound.ok()) {
    if (!absl::IsAborted(sound)) WarnUnapplied(sound, reply);
    return;
  }
  for (const RetentionDecision& decision : *decisions) {
    const Listed* listed = decision.checkpoint;
    const v1::CheckpointSummary& summary = listed->summary;
    if (summary.state() == v1::CheckpointSummary::STATE_INCOMPLETE) continue;
    Item& item =
        AddItem(reply, listed->path, summary.link() ? 0 : summary.total_bytes(), decision.reason);
    if (decision.keep) continue;
    const auto remove = [&] { return store.Remove(listed->path, summary.id(), {summary.id()}); };
    TryRemoval(listed->path, reply.dry_run(), remove, item);
  }
}

void RunManager::Sweep(const std::string& path, absl::Time older_than,
                       v1::CleanupReply& reply) const {
  CheckpointStore& store = stores_.For(path);
  // If the leftovers cannot be found, the listing has already reported why.
  for (const Leftover& leftover : store.FindLeftovers(path).value_or(std::vector<Leftover>())) {
    Item& item = AddItem(reply, leftover.path, leftover.bytes, leftover.reason);
    if (!leftover.is_garbage) continue;
    if (leftover.changed_at >= older_than && leftover.may_be_in_use) {
      item.set_reason(absl::StrCat("changed ", FormatSeconds(absl::Now() - leftover.changed_at),
                                   " ago, so it may be a save that is under way"));
      continue;
    }
    TryRemoval(
        leftover.owner, reply.dry_run(), [&] { return store.RemoveLeftover(leftover); }, item);
  }
}

absl::StatusOr<v1::CleanupReply> RunManager::CollectGarbage(
    const v1::GarbageRequest& request) const {
  SK_ASSIGN_OR_RETURN(const std::string run, Resolve(request.run()));
  CheckpointStore& store = stores_.For(run);
  if (!(request.min_age_seconds() >= 0)) return Invalid("the least age is negative");
  SK_RETURN_IF_ERROR(CheckRetention(request.retention()));
  const absl::Time older_than =
      absl::Now() -
      (request.has_min_age_seconds() ? absl::Seconds(request.min_age_seconds()) : kDefaultMinAge);
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, ListAsRun(run));
  v1::CleanupReply reply;
  reply.set_dry_run(request.dry_run());
  for (const Listed& listed : listing) {
    if (listed.summary.link()) continue;
    Sweep(listed.path, older_than, reply);
    if (listed.committed() && !reply.dry_run()) store.Tidy(listed.path).IgnoreError();
  }
  const Listed* anchor = NewestCommit(listing);
  const auto is_in_series = [&](const std::string& path) {
    return anchor != nullptr && SeriesOf(path) && SeriesOf(path) == SeriesOf(anchor->path);
  };
  const auto leftovers = store.FindRunLeftovers(run, is_in_series);
  if (!leftovers.ok()) reply.add_warnings(MessageText(leftovers.status().message()));
  for (const Leftover& leftover : leftovers.value_or(std::vector<Leftover>())) {
    if (leftover.changed_at >= older_than && leftover.may_be_in_use) continue;
    TryRemoval(
        leftover.owner, reply.dry_run(), [&] { return store.RemoveLeftover(leftover); },
        AddItem(reply, leftover.path, leftover.bytes, leftover.reason));
  }
  if (anchor == nullptr) return reply;
  const absl::StatusOr<v1::Retention> retention =
      request.has_retention() ? request.retention() : ReadRetention(store.blobs(), run);
  retention.ok() ? Retain(*retention, Listed(*anchor), listing, reply)
                 : WarnUnapplied(retention.status(), reply);
  return reply;
}

absl::StatusOr<RunManager::Discarded> RunManager::Discard(const std::string& given) const {
  using Summary = v1::CheckpointSummary;
  SK_ASSIGN_OR_RETURN(const std::string run, stores_.Resolve(ParentPath(given)));
  const std::string path = JoinPath(run, BaseName(given));
  CheckpointStore& store = stores_.For(path);
  if (absl::IsNotFound(store.blobs().KindOf(path).status())) return Discarded{Discarded::kRemoved};
  if (store.IsPinned(path)) return Discarded{Discarded::kSpared, "it is pinned"};
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, ListRunQuickly(store, run));
  ExamineSome(store, {path}, listing);
  const auto found = absl::c_find_if(listing, [&](const Listed& one) { return one.path == path; });
  if (found == listing.end() || found->summary.link() || IsDcpManifest(found->status())) {
    const auto is_clean = [](const Listed& one) { return one.committed() && one.summary.clean(); };
    if (absl::c_any_of(listing, is_clean)) return Discarded{Discarded::kNotOurs};
    return Discarded{Discarded::kSpared, "the run has no clean checkpoint to take its place"};
  }
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): examining changes the listing.
  const Listed unwanted = *found;
  if (unwanted.summary.state() == Summary::STATE_UNREADABLE) return unwanted.status();

  v1::CleanupReply reply;
  if (unwanted.summary.state() == Summary::STATE_INCOMPLETE) {
    // A save counts as dead if its files have not changed since the run's most recent commit.
    const Listed* newest = NewestCommit(listing);
    Sweep(path, newest ? FromTimestamp(newest->summary.committed_at()) : absl::InfinitePast(),
          reply);
  } else {
    SK_ASSIGN_OR_RETURN(const auto followers,
                        FollowersOf(store.blobs(), run, ExpiredLeases::kRemove));
    const auto decisions = DecideOnExamined(store, unwanted, listing, [&](const Listed& listed) {
      return DecideDiscard(listing, listed, followers);
    });
    const absl::Status sound =
        decisions.ok() ? CheckReliedOn(store, *decisions, false) : decisions.status();
    if (absl::IsAborted(sound)) return Discarded{Discarded::kSpared, "the run is changing"};
    SK_RETURN_IF_ERROR(sound);
    SK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, ShardIds(store.blobs(), path));
    Item& item = AddItem(reply, path, 0, decisions->front().reason);
    const auto remove = [&] { return store.Remove(path, unwanted.summary.id(), ids); };
    if (!decisions->front().keep) TryRemoval(path, false, remove, item);
  }
  for (const Item& item : reply.items()) {
    if (item.action() == Item::ACTION_FAIL) return absl::UnavailableError(item.reason());
    if (item.action() == Item::ACTION_KEEP) return Discarded{Discarded::kSpared, item.reason()};
  }
  return Discarded{Discarded::kRemoved};
}

v1::CleanupReply RunManager::Prune(const NewCommit& commit, const v1::Retention& retention,
                                   std::vector<Listed>& listing) const {
  v1::CleanupReply reply;
  Listed anchor{commit.path};
  anchor.summary.set_id(commit.commit.id());
  anchor.summary.set_state(v1::CheckpointSummary::STATE_COMMITTED);
  Retain(retention, anchor, listing, reply);
  for (const Listed& listed : listing) {
    if (listed.summary.state() != v1::CheckpointSummary::STATE_INCOMPLETE ||
        listed.summary.link() || SeriesOf(listed.path) != SeriesOf(commit.path)) {
      continue;
    }
    // A save is overtaken if the run has passed its step. Its files are removed if they have not
    // changed since the new commit's save began. If its ranks are alive after all, the sweep fences
    // the save, which then fails with Aborted.
    const bool overtaken = SeriesOf(commit.path) && commit.commit.has_step() &&
                           listed.summary.has_step() &&
                           listed.summary.step() < commit.commit.step();
    if (!overtaken && !stores_.For(listed.path).IsPartlyRemoved(listed.path)) continue;
    Sweep(listed.path, overtaken ? commit.begun_at : absl::InfinitePast(), reply);
  }
  return reply;
}

}  // namespace shardkeep
