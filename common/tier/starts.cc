#include "common/tier/starts.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/step_in_name.h"
#include "common/lifecycle/run_files.h"
#include "common/protocol/operator_text.h"
#include "common/tier/copy_files.h"

namespace shardkeep {
namespace {

// This tells the files of a flush from those of the run's other saves, which no start may fence.
constexpr absl::string_view kFlushIdPrefix = "f105f105";
constexpr absl::string_view kRunIsGone =
    "the run has been moved or deleted since this job began to use it";
constexpr absl::string_view kTakenOver =
    "a later start of the job, another job or a second Checkpointer has taken over the run";

std::string RollbackKey(const Listed& listed) {
  return absl::StrCat(Printable(BaseName(listed.path)), "/", listed.summary.id());
}

bool IsInSequence(const Listed& listed) {
  return listed.summary.has_step() &&
         listed.summary.state() != v1::CheckpointSummary::STATE_INCOMPLETE &&
         IsNumberedName(listed.path);
}

bool IsOfOtherSeries(const v1::StartRecord& record, const Listed& listed) {
  return !absl::StartsWith(listed.summary.id(), kFlushIdPrefix) &&
         Printable(NamePattern(listed.path)) != record.name_pattern();
}

absl::StatusOr<std::vector<Listed>> ListOrNewRun(CheckpointStore& store, const std::string& run) {
  absl::StatusOr<std::vector<Listed>> listing = ListRunQuickly(store, run);
  if (absl::IsNotFound(listing.status())) listing.emplace();
  return listing;
}

v1::Commit CommitOfListed(BlobStore& blobs, const Listed& listed) {
  v1::Commit commit = NoteOf(PeekCommit(blobs, listed.path).value_or(v1::Commit()));
  commit.set_step(listed.summary.step());
  // A checkpoint that has been renamed is not where its copies would look for it.
  if (commit.fast().name() != BaseName(listed.path)) commit.mutable_fast()->clear_id();
  commit.mutable_fast()->set_name(std::string(BaseName(listed.path)));
  if (commit.fast().saved_at_us() == 0) {
    commit.mutable_fast()->set_saved_at_us(
        absl::ToUnixMicros(FromTimestamp(listed.summary.committed_at())));
  }
  return commit;
}

RunView ViewOf(BlobStore& blobs, v1::StartRecord record, std::vector<Listed> listing) {
  const std::set<std::string> rolled_back(record.rolled_back().begin(), record.rolled_back().end());
  std::erase_if(listing,
                [&](const Listed& listed) { return rolled_back.contains(RollbackKey(listed)); });
  v1::RunFacts facts;
  *facts.mutable_record() = std::move(record);
  const Listed* newest = nullptr;
  const Listed* newest_clean = nullptr;
  const Listed* highest_other = nullptr;
  for (const Listed& listed : listing) {
    if (!IsInSequence(listed)) continue;
    if (!facts.has_highest_step() || listed.summary.step() > facts.highest_step())
      facts.set_highest_step(listed.summary.step());
    if (listed.summary.link() || (!listed.committed() && !IsDcpManifest(listed.status()))) continue;
    if (IsOfOtherSeries(facts.record(), listed)) {
      if (!listed.summary.has_divergence() &&
          (highest_other == nullptr || listed.summary.step() > highest_other->summary.step()))
        highest_other = &listed;
      continue;
    }
    const auto is_after = [&](const Listed* other) {
      return other == nullptr || FromTimestamp(listed.summary.committed_at()) >=
                                     FromTimestamp(other->summary.committed_at());
    };
    if (is_after(newest)) newest = &listed;
    if (is_after(newest_clean) && !listed.summary.has_divergence()) newest_clean = &listed;
  }
  if (newest != nullptr) *facts.mutable_newest() = CommitOfListed(blobs, *newest);
  if (highest_other != nullptr)
    *facts.mutable_highest_other() = CommitOfListed(blobs, *highest_other);
  if (newest_clean != nullptr) {
    *facts.mutable_newest_clean() =
        newest_clean == newest ? facts.newest() : CommitOfListed(blobs, *newest_clean);
  }
  return {std::move(facts), std::move(listing)};
}

// Adds the checkpoints from `first_new_step` on, and drops those that are gone.
void UpdateRolledBack(const std::vector<Listed>& listing, int64_t first_new_step,
                      v1::StartRecord& record) {
  const std::set<std::string> earlier(record.rolled_back().begin(), record.rolled_back().end());
  record.clear_rolled_back();
  for (const Listed& listed : listing) {
    if (IsInSequence(listed) &&
        (listed.summary.step() >= first_new_step || earlier.contains(RollbackKey(listed)))) {
      record.add_rolled_back(RollbackKey(listed));
    }
  }
}

// A flush into a folder that holds a checkpoint of an earlier step cannot change the history.
absl::Status AbortFlushes(CheckpointStore& store, const std::vector<Listed>& listing,
                          int64_t first_new_step) {
  for (const Listed& listed : listing) {
    if (listed.summary.link() || (listed.committed() && listed.summary.step() < first_new_step))
      continue;
    SK_ASSIGN_OR_RETURN(const std::vector<std::string> ids, ShardIds(store.blobs(), listed.path));
    for (const std::string& id : ids) {
      if (!absl::StartsWith(id, kFlushIdPrefix) || id == listed.summary.id()) continue;
      SK_RETURN_IF_ERROR(store.Fence(listed.path, id));
      // If the folder is damaged, the files may be those of its checkpoint. `gc` removes what
      // stays.
      if (!absl::IsDataLoss(listed.status())) store.Abort(listed.path, id).IgnoreError();
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RunView> LookAtRun(CheckpointStore& store, const std::string& run) {
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, ListOrNewRun(store, run));
  // A copy on the nodes must not count as durable on the word of a damaged checkpoint.
  const auto latest =
      std::find_if(listing.rbegin(), listing.rend(), std::mem_fn(&Listed::committed));
  if (latest != listing.rend()) ExamineSome(store, {latest->path}, listing);
  SK_ASSIGN_OR_RETURN(v1::StartRecord record, ReadStartRecord(store.blobs(), run));
  return ViewOf(store.blobs(), std::move(record), std::move(listing));
}

bool IsNumberedName(absl::string_view path) { return absl::StrContains(NamePattern(path), '#'); }

bool IsRolledBack(const v1::StartRecord& record, const Listed& listed) {
  return absl::c_linear_search(record.rolled_back(), RollbackKey(listed));
}

absl::StatusOr<RunView> RecordStart(CheckpointStore& store, const std::string& run,
                                    const NewStart& start) {
  const int64_t first_new_step = start.first_new_step;
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, ListOrNewRun(store, run));
  SK_ASSIGN_OR_RETURN(v1::StartRecord record, ReadStartRecord(store.blobs(), run));
  const bool is_first = record.start().empty();
  // The mount may have dropped. A record in its place would disown the run's history.
  if (is_first && start.follows_another) return absl::AbortedError(kRunIsGone);
  record.set_start(RandomId());
  record.set_name_pattern(Printable(NamePattern(start.first_path)));
  record.mutable_inherited()->Assign(start.inherited.begin(), start.inherited.end());
  record.clear_has_ended();
  UpdateRolledBack(listing, first_new_step, record);
  SK_RETURN_IF_ERROR(WriteStartRecord(store.blobs(), run, record));
  if (!is_first) {
    // An earlier start's flush may have begun or committed since the first listing.
    SK_ASSIGN_OR_RETURN(listing, ListOrNewRun(store, run));
    SK_RETURN_IF_ERROR(AbortFlushes(store, listing, first_new_step));
    SK_ASSIGN_OR_RETURN(listing, ListOrNewRun(store, run));
    const std::string written = record.SerializeAsString();
    UpdateRolledBack(listing, first_new_step, record);
    if (record.SerializeAsString() != written)
      SK_RETURN_IF_ERROR(WriteStartRecord(store.blobs(), run, record));
  }
  return ViewOf(store.blobs(), std::move(record), std::move(listing));
}

absl::Status RecordEnd(BlobStore& blobs, const std::string& run, const std::string& start) {
  SK_ASSIGN_OR_RETURN(v1::StartRecord record, ReadStartRecord(blobs, run));
  if (record.start() != start) return absl::OkStatus();
  record.set_has_ended(true);
  return WriteStartRecord(blobs, run, record);
}

std::string NewFlushId() {
  return RandomId().replace(0, kFlushIdPrefix.size(), std::string(kFlushIdPrefix));
}

absl::Status CheckLatestStart(BlobStore& blobs, const std::string& run, const std::string& start) {
  SK_ASSIGN_OR_RETURN(const v1::StartRecord record, ReadStartRecord(blobs, run));
  if (record.start() == start) return absl::OkStatus();
  return absl::AbortedError(record.start().empty() ? kRunIsGone : kTakenOver);
}

bool IsTakenOver(const absl::Status& failure) {
  return absl::IsAborted(failure) && absl::StrContains(failure.message(), kTakenOver);
}

}  // namespace shardkeep
