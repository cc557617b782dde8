#include "common/lifecycle/run_manager.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/lifecycle/damage.h"
#include "common/lifecycle/latest.h"
#include "common/lifecycle/retention.h"
#include "common/lifecycle/run_files.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/store/posix/leftovers.h"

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

// Before anything goes, a closer look than the listing's at what is to stay in its place.
// Aborted if one has been removed or replaced meanwhile, as by the pruning after a later commit.
absl::Status CheckReliedOn(Storage& storage, const std::vector<RetentionDecision>& decisions,
                           bool dry_run) {
  if (std::all_of(decisions.begin(), decisions.end(), std::mem_fn(&RetentionDecision::keep)))
    return absl::OkStatus();
  for (const RetentionDecision& decision : decisions) {
    if (!decision.relied_on) continue;
    const std::string& path = decision.checkpoint->path;
    const absl::StatusOr<v1::Manifest> manifest = ReadManifest(storage, path);
    if (absl::IsNotFound(manifest.status())) return absl::AbortedError("");
    SK_RETURN_IF_ERROR(manifest.status());
    absl::Status status = CheckShardFiles(storage, path, *manifest, SIZE_MAX);
    if (absl::IsDataLoss(status) &&
        ReadManifest(storage, path).value_or(v1::Manifest()).commit().id() !=
            manifest->commit().id()) {
      return absl::AbortedError("");
    }
    if (DeservesDamageMark(status) && !dry_run)
      MarkDamaged(storage, path, manifest->commit().id(), true);
    // Its commit may be under way, and not yet safe from a power loss.
    if (status.ok() && !dry_run) status = storage.SyncFolder(path);
    if (absl::IsNotFound(status)) return absl::AbortedError("");
    SK_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

void RemoveDrafts(Storage& storage, const std::string& run, const std::vector<FolderEntry>& entries,
                  absl::Time older_than, v1::CleanupReply& reply) {
  for (const FolderEntry& entry : entries) {
    if (entry.kind != FileKind::kFile || !IsDraftName(entry.name)) continue;
    const std::string path = JoinPath(run, entry.name);
    const absl::StatusOr<FileInfo> info = storage.Stat(path);
    if (!info.ok() || info->changed_at >= older_than) continue;
    const absl::Status removed = reply.dry_run() ? absl::OkStatus() : storage.RemoveFile(path);
    AddItem(reply, path, info->size,
            removed.ok() ? "left by a write that was interrupted" : MessageText(removed.message()))
        .set_action(removed.ok() ? v1::CleanupReply::Item::ACTION_REMOVE
                                 : v1::CleanupReply::Item::ACTION_FAIL);
  }
}

// ApplyRetention, once all that is to go, and all that is relied on in its place, has been
// examined. Aborted if `listing` no longer has the commit `anchor`.
absl::StatusOr<std::vector<RetentionDecision>> DecideOnExamined(
    Storage& storage, const v1::Retention& retention, const Listed& anchor,
    const std::vector<LeaseTerms>& followers, std::vector<Listed>& listing) {
  while (true) {
    const auto found = std::find_if(listing.begin(), listing.end(), [&](const Listed& listed) {
      return listed.path == anchor.path && listed.committed() &&
             listed.summary.id() == anchor.summary.id();
    });
    if (found == listing.end()) return absl::AbortedError("");
    SK_ASSIGN_OR_RETURN(std::vector<RetentionDecision> decisions,
                        ApplyRetention(retention, listing, *found, followers));
    if (std::all_of(decisions.begin(), decisions.end(), std::mem_fn(&RetentionDecision::keep)))
      return decisions;
    std::set<std::string> paths;
    for (const RetentionDecision& decision : decisions) {
      const bool matters = !decision.keep || decision.relied_on;
      if (matters && !decision.checkpoint->examined) paths.insert(decision.checkpoint->path);
    }
    if (paths.empty()) return decisions;
    ExamineSome(storage, paths, listing);
  }
}

absl::StatusOr<Listed> RequireCheckpoint(Storage& storage, const std::string& path) {
  SK_RETURN_IF_ERROR(storage.KindOf(path).status());
  if (std::optional<Listed> listed = Examine(storage, path)) return *std::move(listed);
  return absl::NotFoundError(Printable(path) + " is not a checkpoint");
}

}  // namespace

absl::StatusOr<std::string> RunManager::Resolve(const std::string& text) const {
  SK_ASSIGN_OR_RETURN(const std::string path, PathFromText(text));
  return storage_.Resolve(path);
}

absl::StatusOr<std::vector<Listed>> RunManager::ListAsRun(const std::string& run) const {
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, list_(run));
  if (listing.empty() && storage_.KindOf(JoinPath(run, kManifestName)).ok()) {
    return Invalid(Printable(run), " is itself a checkpoint; its run is the folder above it");
  }
  return listing;
}

absl::StatusOr<v1::CheckpointsReply> RunManager::ListCheckpoints(
    const v1::CheckpointsRequest& request) const {
  SK_ASSIGN_OR_RETURN(const std::string run, Resolve(request.run()));
  const ResumeChoice choice{.clean = request.clean()};
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, request.latest_only()
                                                       ? ListRunToResume(storage_, run, choice)
                                                       : ListAsRun(run));
  v1::CheckpointsReply reply;
  *reply.mutable_run() = SummarizeRun(storage_, run, listing, choice);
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
  SK_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::At(storage_, path));
  SK_ASSIGN_OR_RETURN(Listed listed, RequireCheckpoint(storage_, path));
  SK_RETURN_IF_ERROR(request.pinned() ? folder.Pin() : folder.Unpin());
  listed.summary.set_pinned(request.pinned());
  return std::move(listed.summary);
}

absl::StatusOr<v1::Retention> RunManager::SetRetention(const v1::RetentionRequest& request) const {
  SK_ASSIGN_OR_RETURN(const std::string run, Resolve(request.run()));
  SK_RETURN_IF_ERROR(WriteRetention(storage_, run, request.retention()));
  return request.retention();
}

void RunManager::TryRemoval(const std::string& path, bool dry_run,
                            const std::function<absl::Status(const CheckpointFolder&)>& remove,
                            Item& item) const {
  const PathLocks::Lock claim = locks_.TryLockExclusive(path);
  if (!claim) {
    item.set_reason("a save, a load or a removal is using it");
    return;
  }
  const absl::StatusOr<CheckpointFolder> folder = CheckpointFolder::At(storage_, path);
  absl::Status status = folder.status();
  if (folder.ok() && folder->path() != path) status = absl::AbortedError("it has become a link");
  if (status.ok() && !dry_run) status = remove(*folder);
  if (!status.ok()) item.set_reason(MessageText(status.message()));
  if (!absl::IsAborted(status))
    item.set_action(status.ok() ? Item::ACTION_REMOVE : Item::ACTION_FAIL);
}

absl::StatusOr<v1::CleanupReply> RunManager::Remove(const v1::RemoveRequest& request) const {
  SK_ASSIGN_OR_RETURN(const std::string path, Resolve(request.path()));
  SK_ASSIGN_OR_RETURN(const std::string given, PathFromText(request.path()));
  // Whoever removes `latest` may mean the link, as the shell's rm would take it.
  const absl::StatusOr<std::string> parent = storage_.Resolve(ParentPath(given));
  if (parent.ok() && JoinPath(*parent, BaseName(given)) != path) {
    return absl::FailedPreconditionError(absl::StrCat(
        Printable(given), " is a link; to remove the checkpoint, name it as ", Printable(path)));
  }
  SK_ASSIGN_OR_RETURN(const Listed listed, RequireCheckpoint(storage_, path));
  const auto refuse = [&](absl::string_view cause) {
    return absl::FailedPreconditionError(absl::StrCat(Printable(path), " stays: ", cause));
  };
  SK_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::At(storage_, path));
  SK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, folder.ShardsIds());
  if (listed.summary.pinned()) return refuse("it is pinned; `shardkeep unpin` it first");
  if (listed.summary.leased()) return refuse("a reader holds a lease on it");
  // With no shards either, a manifest that makes no sense may be some other program's file.
  if (listed.summary.state() == v1::CheckpointSummary::STATE_UNREADABLE ||
      (listed.summary.id().empty() && ids.empty())) {
    return refuse(listed.summary.error());
  }
  v1::CleanupReply reply;
  reply.set_dry_run(request.dry_run());
  Item& item = AddItem(reply, path, listed.summary.total_bytes(), "");
  const auto remove = [&](const CheckpointFolder& claimed) {
    return claimed.Remove(listed.summary.id(), ids);
  };
  TryRemoval(path, request.dry_run(), remove, item);
  if (item.action() == Item::ACTION_KEEP) return refuse(item.reason());
  if (!request.dry_run() && item.action() == Item::ACTION_REMOVE && storage_.KindOf(path).ok()) {
    item.set_reason("the folder stays, with files that Shardkeep did not write");
  }
  return reply;
}

void RunManager::Retain(const v1::Retention& retention, const Listed& anchor,
                        std::vector<Listed>& listing, v1::CleanupReply& reply) const {
  const auto followers =
      FollowersOf(storage_, ParentPath(anchor.path),
                  reply.dry_run() ? ExpiredLeases::kLeave : ExpiredLeases::kRemove);
  if (!followers.ok()) return WarnUnapplied(followers.status(), reply);
  const absl::StatusOr<std::vector<RetentionDecision>> decisions =
      DecideOnExamined(storage_, retention, anchor, *followers, listing);
  for (Listed& listed : listing) {
    if (!std::exchange(listed.deserves_damage_mark, false) || reply.dry_run()) continue;
    MarkDamaged(storage_, listed.path, listed.summary.id(), /*damaged=*/true);
  }
  const absl::Status sound =
      decisions.ok() ? CheckReliedOn(storage_, *decisions, reply.dry_run()) : decisions.status();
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
    const auto remove = [&](const CheckpointFolder& folder) {
      return folder.Remove(summary.id(), {summary.id()});
    };
    TryRemoval(listed->path, reply.dry_run(), remove, item);
  }
}

void RunManager::Sweep(const std::string& path, absl::Time older_than,
                       v1::CleanupReply& reply) const {
  const absl::StatusOr<CheckpointFolder> folder = CheckpointFolder::At(storage_, path);
  if (!folder.ok()) return;
  const absl::StatusOr<std::vector<Leftover>> leftovers = FindLeftovers(storage_, *folder);
  if (!leftovers.ok()) return;  // The listing has told why.
  for (const Leftover& leftover : *leftovers) {
    Item& item = AddItem(reply, folder->ShardsPath(leftover.id), leftover.bytes, leftover.reason);
    if (!leftover.is_garbage) continue;
    // A removal that has begun is certain. Anything else may be another coordinator's save.
    if (leftover.changed_at >= older_than &&
        (folder->IsPending(leftover.id) || !folder->IsHalfRemoved())) {
      item.set_reason(absl::StrCat("changed ", FormatSeconds(absl::Now() - leftover.changed_at),
                                   " ago, so it may be a save that is under way"));
      continue;
    }
    const auto remove = [&](const CheckpointFolder& claimed) {
      SK_RETURN_IF_ERROR(claimed.Discard(leftover.id));
      return claimed.RemoveIfSpent();
    };
    TryRemoval(path, reply.dry_run(), remove, item);
  }
}

absl::StatusOr<v1::CleanupReply> RunManager::CollectGarbage(
    const v1::GarbageRequest& request) const {
  SK_ASSIGN_OR_RETURN(const std::string run, Resolve(request.run()));
  if (!(request.min_age_seconds() >= 0)) return Invalid("the least age is negative");
  SK_RETURN_IF_ERROR(CheckRetention(request.retention()));
  const absl::Time older_than =
      absl::Now() -
      (request.has_min_age_seconds() ? absl::Seconds(request.min_age_seconds()) : kDefaultMinAge);
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> entries, storage_.List(run));
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, ListAsRun(run));
  v1::CleanupReply reply;
  reply.set_dry_run(request.dry_run());
  for (const Listed& listed : listing) {
    if (listed.summary.link()) continue;
    Sweep(listed.path, older_than, reply);
    const absl::StatusOr<CheckpointFolder> folder = CheckpointFolder::At(storage_, listed.path);
    if (folder.ok() && listed.committed() && !reply.dry_run()) folder->Tidy().IgnoreError();
  }
  RemoveDrafts(storage_, run, entries, older_than, reply);
  const Listed* anchor = NewestCommit(listing);
  if (anchor == nullptr) return reply;

  for (const FolderEntry& entry : entries) {
    const std::string path = JoinPath(run, entry.name);
    if (entry.kind != FileKind::kFolder || !NamePrefix(path) ||
        NamePrefix(path) != NamePrefix(anchor->path)) {
      continue;
    }
    const absl::StatusOr<CheckpointFolder> folder = CheckpointFolder::At(storage_, path);
    const absl::StatusOr<FileInfo> info = storage_.Stat(path);
    if (!folder.ok() || !folder->IsSpent() || !info.ok() || info->changed_at >= older_than)
      continue;
    TryRemoval(path, reply.dry_run(), &CheckpointFolder::RemoveIfSpent,
               AddItem(reply, path, 0, "an empty folder, as a failed save leaves"));
  }
  const absl::StatusOr<v1::Retention> retention =
      request.has_retention() ? request.retention() : ReadRetention(storage_, run);
  retention.ok() ? Retain(*retention, Listed(*anchor), listing, reply)
                 : WarnUnapplied(retention.status(), reply);
  return reply;
}

v1::CleanupReply RunManager::Prune(const NewCommit& commit, const v1::Retention& retention,
                                   std::vector<Listed>& listing) const {
  v1::CleanupReply reply;
  Listed anchor{commit.path};
  anchor.summary.set_id(commit.commit.id());
  Retain(retention, anchor, listing, reply);
  for (const Listed& listed : listing) {
    if (listed.summary.state() != v1::CheckpointSummary::STATE_INCOMPLETE ||
        listed.summary.link() || NamePrefix(listed.path) != NamePrefix(commit.path)) {
      continue;
    }
    // The run has gone past the step of such a save, which stood still for all of a later one.
    // Should its ranks be alive after all, the sweep fences it, and it fails with Aborted.
    const bool overtaken = NamePrefix(commit.path) && commit.commit.has_step() &&
                           listed.summary.has_step() &&
                           listed.summary.step() < commit.commit.step();
    const absl::StatusOr<CheckpointFolder> folder = CheckpointFolder::At(storage_, listed.path);
    if (!folder.ok() || !(overtaken || folder->IsHalfRemoved())) continue;
    Sweep(listed.path, overtaken ? commit.begun_at : absl::InfinitePast(), reply);
  }
  return reply;
}

}  // namespace shardkeep
