#include "server/rendezvous/commit_work.h"

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/names.h"
#include "common/lifecycle/divergence.h"
#include "common/store/side_files.h"
#include "server/base/log.h"

namespace shardkeep {

absl::StatusOr<Opened> CommitWork::Open(const std::optional<v1::AttemptRecord>& record,
                                        const std::string& reported_plan_id) {
  SK_ASSIGN_OR_RETURN(path_, store_.Resolve(task_.path()));
  services_.runs.BeforeSave(path_, id_.launch());
  Opened opened;
  if (record && record->task().path() == task_.path()) {
    SK_ASSIGN_OR_RETURN(pending_, store_.Resume(path_, record->ticket()));
  }
  if (pending_) {
    // This process holds the catalog's lock, which proves that the coordinator that planned this
    // save is gone.
    opened.resumed_plan_id = record->ticket();
  } else if (!reported_plan_id.empty()) {
    // The coordinator that planned this save may only be frozen. It must not commit after the
    // manifest is read below.
    SK_RETURN_IF_ERROR(store_.Fence(path_, reported_plan_id));
  }

  const absl::StatusOr<std::optional<v1::Manifest>> current =
      CurrentManifest(store_.blobs(), path_);
  if (!reported_plan_id.empty()) SK_RETURN_IF_ERROR(current.status());
  if (current.ok() && *current && IsThisAttempt((*current)->commit().attempt())) {
    const v1::Manifest& manifest = **current;
    if (absl::Status status = store_.Confirm(path_, manifest.commit().id()); !status.ok()) {
      return absl::UnknownError(status.message());
    }
    if (manifest.commit().has_divergence()) {
      warnings_.push_back(absl::StrCat(Printable(path_), " is saved, but is not clean: ",
                                       DescribeDivergence(manifest.commit().divergence())));
    }
    return Opened{Conclude(manifest, Named(manifest.structure()))};
  }

  if (!opened.resumed_plan_id.empty()) {
    SK_ASSIGN_OR_RETURN(auto structure, services_.catalog.FindStructure(record->structure()));
    if (!structure) return Damaged("the catalog has lost this attempt's global metadata");
    SK_ASSIGN_OR_RETURN(plan_.entry, MakePlanEntry(*std::move(structure)));
  }
  return opened;
}

void CommitWork::Discard(const std::string& plan_id) {
  if (plan_id.empty()) return;
  const absl::StatusOr<std::string> path = store_.Resolve(task_.path());
  if (!path.ok()) return;
  if (const absl::Status status = store_.Abort(*path, plan_id); !status.ok()) {
    LogWarning("cleanup", absl::StrCat("left ", ShardsFolderName(plan_id), " in ", *path, ": ",
                                       status.message()));
  }
}

bool CommitWork::IsThisAttempt(const v1::AttemptId& id) const {
  return id.job() == id_.job() && id.launch() == id_.launch() && id.number() == id_.number();
}

absl::Status CommitWork::Begin(const std::string& plan_id) {
  absl::StatusOr<PendingCheckpoint> begun = store_.Begin(path_, plan_id);
  if (!begun.ok()) {
    Discard(plan_id);
    return begun.status();
  }
  pending_ = *std::move(begun);
  return absl::OkStatus();
}

absl::Status CommitWork::Commit(v1::Manifest& manifest) {
  // An old manifest that cannot be read is replaced too, but its id is unknown, so its shards
  // stay.
  if (const auto old = CurrentManifest(store_.blobs(), path_); old.ok() && *old) {
    manifest.mutable_commit()->set_replaced_id((*old)->commit().id());
    replaced_side_files_ = (*old)->side_files();
  }
  SK_CHECK(pending_.has_value());
  SK_ASSIGN_OR_RETURN(superseded_, store_.Commit(*pending_, manifest));
  return absl::OkStatus();
}

v1::Outcome CommitWork::Conclude(const v1::Manifest& manifest, const NamedStructure& metadata) {
  v1::Outcome outcome = SuccessOf(manifest, plan_.was_cached, warnings_);
  const absl::Status recorded =
      services_.catalog.RecordCommit(task_, outcome, path_, metadata, manifest.files());
  if (!recorded.ok()) {
    LogWarning("catalog", absl::StrCat(path_, " is committed, but ", recorded.message()));
  }
  // Clean up before answering, so that a caller who then copies or deletes the folder does not
  // race with the clean-up.
  Discard(manifest.commit().replaced_id());
  for (const std::string& id : superseded_) Discard(id);
  if (const absl::Status status = RemoveSideFileCopies(store_.blobs(), path_, replaced_side_files_);
      !status.ok()) {
    LogWarning("cleanup", absl::StrCat("left old side files: ", status.message()));
  }
  const absl::Time begun_at = pending_ ? pending_->begun_at : absl::InfinitePast();
  for (std::string& warning : services_.runs.AfterCommit({path_, manifest.commit(), begun_at})) {
    outcome.add_warnings(std::move(warning));
  }
  return outcome;
}

}  // namespace shardkeep
