#include "client/copy.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "client/inspect/describe.h"
#include "client/inspect/verify_files.h"
#include "client/io/file_copier.h"
#include "common/base/parallel.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/lifecycle/checked_file.h"
#include "common/lifecycle/damage.h"
#include "common/lifecycle/held_lease.h"
#include "common/lifecycle/run_files.h"
#include "common/store/open_store.h"
#include "common/store/side_files.h"

namespace shardkeep {
namespace {

using Problems = std::vector<VerifyReport::Problem>;

// Returns true if one of the two commits is a copy of the other.
bool IsSameSave(const v1::Commit& a, const v1::Commit& b) {
  return a.time_us() == b.time_us() &&
         a.attempt().SerializeAsString() == b.attempt().SerializeAsString();
}

class Copier {
 public:
  Copier(Pipeline& pipeline, const std::string& from, const Checkpoint& source, std::string to,
         const CopyOptions& options)
      : pipeline_(pipeline), from_(from), source_(source), to_(std::move(to)), options_(options) {}

  absl::StatusOr<CopyReport> Run() {
    SK_ASSIGN_OR_RETURN(const SideFileContents side_files,
                        ReadCheckedSideFiles(source_blobs_, from_, manifest_));
    SK_ASSIGN_OR_RETURN(const bool is_there, FindFinishedCopy());
    if (!is_there) {
      SK_RETURN_IF_ERROR(store_.CheckReplaceable(to_));
      SK_ASSIGN_OR_RETURN(const PendingCheckpoint save, store_.Begin(to_, RandomId()));
      SK_RETURN_IF_ERROR(Fill(save, side_files));
      SK_RETURN_IF_ERROR(Commit(save));
    }
    SK_RETURN_IF_ERROR(Annotate(CopyWhatLiesBeside(side_files), "the checkpoint is copied, but"));
    return CopyReport{DescribeCommit(to_, manifest_.commit(), manifest_.structure().world_size()),
                      TotalFileBytes(manifest_), bytes_copied_};
  }

 private:
  // Returns true if an earlier copy has been committed and is whole.
  absl::StatusOr<bool> FindFinishedCopy() {
    absl::StatusOr<v1::Manifest> present = store_.Open(to_);
    if (absl::IsNotFound(present.status())) return false;
    if (present.ok()) replaced_ = *present;
    if (present.ok() && IsSameSave(present->commit(), manifest_.commit())) {
      SK_ASSIGN_OR_RETURN(const VerifyReport report, Verify(to_, options_.transfer));
      if (report.problems.empty()) manifest_ = *std::move(present);
      return report.problems.empty();
    }
    if (!IsDcpManifest(present.status()) && !absl::IsDataLoss(present.status())) {
      SK_RETURN_IF_ERROR(present.status());
    }
    if (options_.overwrite) return false;
    return absl::AlreadyExistsError(Printable(to_) +
                                    " holds another checkpoint; --overwrite replaces it");
  }

  std::string PathIn(const std::string& id, const v1::ShardFile& file) const {
    return ShardFilePath(to_, ShardsFolderName(id), file);
  }

  // Checks the files of the save `id` at the destination against the source's manifest.
  absl::StatusOr<Problems> Check(const std::string& id, const VerifyOptions& options) {
    SK_ASSIGN_OR_RETURN(const Checkpoint copy,
                        Checkpoint::Create(source_.manifest(), ShardsFolderName(id)));
    return VerifyFiles(pipeline_, to_, copy, options);
  }

  // Takes over the right files of earlier saves to the destination. Returns the files still to
  // copy.
  absl::StatusOr<std::vector<const v1::ShardFile*>> TakeOver(const PendingCheckpoint& save) {
    std::vector<const v1::ShardFile*> wanted;
    for (const v1::ShardFile& file : source_.manifest().files()) wanted.push_back(&file);
    for (const std::string& earlier : save.earlier_ids) {
      if (earlier == replaced_.commit().id() || wanted.empty()) continue;
      SK_ASSIGN_OR_RETURN(const Problems problems, Check(earlier, {}));
      std::set<std::string> wrong;
      for (const VerifyReport::Problem& problem : problems) wrong.insert(problem.file);
      std::erase_if(wanted, [&](const v1::ShardFile* file) {
        return !wrong.contains(PathIn(earlier, *file)) &&
               blobs_.Share(PathIn(earlier, *file), PathIn(save.id, *file)).ok();
      });
    }
    return wanted;
  }

  absl::Status Fill(const PendingCheckpoint& save, const SideFileContents& side_files) {
    SK_ASSIGN_OR_RETURN(const std::vector<const v1::ShardFile*> wanted, TakeOver(save));
    std::vector<FileCopy> copies;
    for (const v1::ShardFile* file : wanted) {
      copies.push_back({ShardFilePath(from_, source_.folder(), *file), PathIn(save.id, *file),
                        FileBytes(*file)});
      bytes_copied_ += FileBytes(*file);
    }
    const auto tell = [&](uint64_t done, uint64_t checked_total) {
      if (const auto& report = options_.transfer.on_progress)
        report(done, bytes_copied_ + checked_total);
    };
    const uint64_t total = TotalFileBytes(manifest_);
    const absl::Status copied = CopyFiles(pipeline_, source_blobs_, blobs_, copies,
                                          [&](uint64_t done) { tell(done, total); });
    if (absl::IsNotFound(copied) || absl::IsDataLoss(copied)) return Reject(save, copied);
    SK_RETURN_IF_ERROR(Annotate(copied, "the copy is unfinished, and can be resumed"));
    VerifyOptions checking;
    checking.on_progress = [&](uint64_t done, uint64_t all) { tell(bytes_copied_ + done, all); };
    SK_ASSIGN_OR_RETURN(const Problems problems, Check(save.id, checking));
    if (!problems.empty()) {
      const absl::Status& first = problems[0].status;
      return absl::IsDataLoss(first) ? Reject(save, first) : first;
    }
    if (side_files.empty()) return absl::OkStatus();
    return WriteSideFilePack(blobs_, to_, save.id, side_files);
  }

  // Removes a copy that has wrong or missing bytes, and returns an error that says whose they are.
  absl::Status Reject(const PendingCheckpoint& save, const absl::Status& cause) {
    store_.Abort(to_, save.id).IgnoreError();
    SK_ASSIGN_OR_RETURN(const VerifyReport report, Verify(from_, {.io = options_.transfer.io}));
    if (!report.problems.empty()) {
      SuspectSharedFiles(source_blobs_, from_, source_.manifest().commit().id());
      return report.problems[0].status;
    }
    return absl::UnavailableError(
        absl::StrCat("the source is whole, but its copy was not: ", cause.message()));
  }

  absl::Status Commit(const PendingCheckpoint& save) {
    const std::string& source_id = source_.manifest().commit().id();
    const int threads = blobs_.traits().parallel_requests;
    SK_RETURN_IF_ERROR(ParallelFor(threads, manifest_.files_size(), [&](size_t i) {
      v1::ShardFile& file = *manifest_.mutable_files(static_cast<int>(i));
      SK_ASSIGN_OR_RETURN(const auto opened,
                          CheckedFile::Open(blobs_, PathIn(save.id, file), source_id, file, {}));
      file.set_checksum(opened->ChecksumIn(save.id));
      file.clear_origin();
      file.clear_unchecked_reuses();
      file.clear_checked_at_s();
      return absl::OkStatus();
    }));
    manifest_.mutable_commit()->set_id(save.id);
    manifest_.mutable_commit()->clear_reused_bytes();
    manifest_.mutable_commit()->set_replaced_id(replaced_.commit().id());
    SK_ASSIGN_OR_RETURN(std::vector<std::string> unused, store_.Commit(save, manifest_));
    if (replaced_.has_commit()) unused.push_back(replaced_.commit().id());
    // `gc` removes whatever stays.
    for (const std::string& id : unused) store_.Abort(to_, id).IgnoreError();
    RemoveSideFileCopies(blobs_, to_, replaced_.side_files()).IgnoreError();
    return absl::OkStatus();
  }

  absl::Status CopyWhatLiesBeside(const SideFileContents& side_files) {
    SK_RETURN_IF_ERROR(
        WriteSideFileCopies(blobs_, to_, side_files, /*keep_changed=*/false).status());
    SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, source_blobs_.List(from_));
    SK_ASSIGN_OR_RETURN(const auto scores, ReadScores(source_blobs_, from_, listing,
                                                      source_.manifest().commit().id()));
    for (const auto& [name, value] : scores) {
      v1::Metric score;
      score.set_name(name);
      score.set_value(value);
      SK_RETURN_IF_ERROR(WriteScore(blobs_, to_, manifest_.commit().id(), score));
    }
    return absl::OkStatus();
  }

  Pipeline& pipeline_;
  const std::string& from_;
  const Checkpoint& source_;
  const std::string to_;
  const CopyOptions& options_;
  BlobStore& source_blobs_ = StoreFor(from_).blobs();
  CheckpointStore& store_ = StoreFor(to_);
  BlobStore& blobs_ = store_.blobs();
  // This starts as the source's manifest, and becomes the copy's.
  v1::Manifest manifest_ = source_.manifest();
  v1::Manifest replaced_;
  uint64_t bytes_copied_ = 0;
};

}  // namespace

absl::StatusOr<CopyReport> CopyCheckpoint(absl::string_view from, absl::string_view to,
                                          const CopyOptions& options) {
  SK_ASSIGN_OR_RETURN(std::string source, CleanPath(from));
  SK_ASSIGN_OR_RETURN(std::string destination, CleanPath(to));
  SK_ASSIGN_OR_RETURN(source, DefaultStores().Resolve(source));
  SK_ASSIGN_OR_RETURN(destination, DefaultStores().Resolve(destination));
  if (IsWithin(destination, source)) {
    return Invalid(Printable(destination), " is the source itself, or lies in it");
  }
  const auto lease = Lease::OnCheckpoint(StoreFor(source), source, LeaseTerms().duration);
  SK_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(StoreFor(source), source));
  if (IsPlain(checkpoint.manifest().commit())) {
    return Invalid(Printable(source), " has plain safetensors, with no checksums to check a copy ",
                   "by; `shardkeep export` writes them to another location");
  }
  // Users of cp may mean "into this run", and a manifest there would hide the run's checkpoints.
  const auto entries = StoreFor(destination).List(destination).value_or(std::vector<RunEntry>());
  const auto is_checkpoint = [&](const RunEntry& entry) {
    return HasMetadata(StoreFor(destination).blobs(), entry.path);
  };
  const bool is_like_a_run = (absl::EndsWith(to, "/") || ParentPath(destination) == destination) &&
                             BaseName(destination) != BaseName(source) &&
                             !HasMetadata(StoreFor(destination).blobs(), destination);
  if (is_like_a_run || absl::c_any_of(entries, is_checkpoint)) {
    return Invalid(Printable(destination), " looks like a run; name the copy itself, as in ",
                   Printable(JoinPath(destination, BaseName(source))));
  }
  SK_ASSIGN_OR_RETURN(const auto pipeline, Pipeline::Create(options.transfer.io));
  return Copier(*pipeline, source, checkpoint, std::move(destination), options).Run();
}

}  // namespace shardkeep
