#include "shardkeep/verify.h"

#include "client/inspect/describe.h"
#include "client/inspect/verify_files.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checkpoint.h"
#include "common/format/manifest_file.h"
#include "common/format/shard_file.h"
#include "common/lifecycle/damage.h"
#include "common/lifecycle/held_lease.h"
#include "common/store/location.h"
#include "common/store/open_store.h"
#include "common/store/side_files.h"

namespace shardkeep {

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
  return report;
}

}  // namespace shardkeep
