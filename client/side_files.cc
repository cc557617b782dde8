#include "shardkeep/side_files.h"

#include "common/base/status.h"
#include "common/lifecycle/damage.h"
#include "common/store/location.h"
#include "common/store/open_store.h"
#include "common/store/side_files.h"

namespace shardkeep {

absl::StatusOr<SideFileContents> ReadSideFiles(absl::string_view path) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(path));
  SK_ASSIGN_OR_RETURN(const v1::Manifest manifest, StoreFor(clean).Open(clean));
  return ReadCheckedSideFiles(StoreFor(clean).blobs(), clean, manifest);
}

absl::StatusOr<std::vector<std::string>> RestoreSideFiles(absl::string_view path) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(path));
  SK_ASSIGN_OR_RETURN(const SideFileContents contents, ReadSideFiles(clean));
  return WriteSideFileCopies(StoreFor(clean).blobs(), clean, contents, /*keep_changed=*/true);
}

}  // namespace shardkeep
