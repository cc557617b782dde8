#include "shardkeep/verify.h"

#include "absl/algorithm/container.h"
#include "client/inspect/describe.h"
#include "client/inspect/verify_files.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checkpoint.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/lifecycle/damage.h"
#include "common/lifecycle/held_lease.h"
#include "common/lifecycle/shared_files.h"
#include "common/store/location.h"
#include "common/store/open_store.h"
#include "common/store/side_files.h"

namespace shardkeep {

namespace {

// Returns true if the sharer has `file`, which is damaged at `path`, and its own is damaged too.
bool SharesDamage(BlobStore& blobs, const std::string& path, absl::string_view origin,
                  const v1::ShardFile& file, const Sharer& sharer) {
  const std::string& id = sharer.manifest.commit().id();
  const auto own = absl::c_find_if(sharer.manifest.files(), [&](const v1::ShardFile& other) {
    return other.rank() == file.rank() && other.index() == file.index() &&
           OriginOf(id, other) == origin;
  });
  if (own == sharer.manifest.files().end()) return false;
  // Two hard links are one file. A copy that a server has made may be whole.
  const auto here = blobs.Stat(path);
  const auto there = blobs.Stat(ShardFilePath(sharer.path, ShardsFolderName(id), *own));
  if (here.ok() && there.ok() && here->version == there->version) return true;
  return absl::IsDataLoss(CheckWholeFile(blobs, sharer.path, id, *own));
}

void NameSharers(const std::string& path, const Checkpoint& checkpoint,
                 std::vector<VerifyReport::Problem>& problems) {
  CheckpointStore& store = StoreFor(path);
  const v1::Manifest& manifest = checkpoint.manifest();
  const std::vector<Sharer> sharers =
      FindSharers(store.blobs(), store.Resolve(path).value_or(path), manifest);
  if (sharers.empty()) return;
  std::map<std::string, const v1::ShardFile*> files;
  for (const v1::ShardFile& file : manifest.files())
    files[ShardFilePath(path, checkpoint.folder(), file)] = &file;
  for (VerifyReport::Problem& problem : problems) {
    if (!DeservesDamageMark(problem.status) || !files.contains(problem.file)) continue;
    const v1::ShardFile& file = *files[problem.file];
    for (const Sharer& sharer : sharers) {
      if (!SharesDamage(store.blobs(), problem.file, OriginOf(manifest.commit().id(), file), file,
                        sharer))
        continue;
      problem.also_in.push_back(DescribeCommit(sharer.path, sharer.manifest.commit(),
                                               sharer.manifest.structure().world_size()));
    }
  }
}

}  // namespace

absl::StatusOr<VerifyReport> Verify(absl::string_view path, const VerifyOptions& options) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(path));
  const std::unique_ptr<Lease> lease = Lease::ForLoad(StoreFor(clean), clean);
  SK_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(StoreFor(clean), clean));
  const v1::Manifest& manifest = checkpoint.manifest();
  VerifyReport report;
  report.checkpoint = DescribeCommit(clean, manifest.commit(), manifest.structure().world_size());
  report.file_count = manifest.files_size();
  report.total_bytes = TotalFileBytes(manifest);
  if (report.checkpoint.plain) return report;

  SK_ASSIGN_OR_RETURN(const std::unique_ptr<Pipeline> pipeline, Pipeline::Create(options.io));
  SK_ASSIGN_OR_RETURN(report.problems, VerifyFiles(*pipeline, clean, checkpoint, options));
  report.file_count += manifest.side_files().empty() ? 0 : 1;
  if (const auto side = ReadCheckedSideFiles(StoreFor(clean).blobs(), clean, manifest);
      !side.ok()) {
    report.problems.push_back({SideFilePackPath(clean, manifest.commit().id()), side.status()});
  }
  if (report.problems.empty()) return report;
  // Missing files are damage only if the manifest that names them is still in place.
  const absl::StatusOr<v1::Manifest> now = ReadManifest(StoreFor(clean).blobs(), clean);
  if (absl::IsNotFound(now.status()) ||
      (now.ok() && now->commit().id() != manifest.commit().id())) {
    return absl::NotFoundError(absl::StrCat(Printable(clean), " was ",
                                            now.ok() ? "replaced" : "removed",
                                            " while it was being verified"));
  }
  NameSharers(clean, checkpoint, report.problems);
  return report;
}

}  // namespace shardkeep
