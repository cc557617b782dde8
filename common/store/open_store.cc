#include "common/store/open_store.h"

#include "absl/algorithm/container.h"
#include "common/base/status.h"
#include "common/store/object/object_store.h"
#include "common/store/object_url.h"
#include "common/store/posix/posix_store.h"
#include "common/store/s3/s3_objects.h"

namespace shardkeep {
namespace {

absl::StatusOr<std::unique_ptr<Stores>> OpenStores(const std::vector<std::string>& roots,
                                                   bool allows_any_bucket) {
  std::vector<std::string> folders;
  std::optional<std::vector<std::string>> urls(std::in_place);
  for (const std::string& root : roots) {
    if (!IsObjectUrl(root)) {
      folders.push_back(root);
      continue;
    }
    SK_ASSIGN_OR_RETURN(urls->emplace_back(), CleanPath(root));
  }
  if (allows_any_bucket) urls.reset();
  SK_ASSIGN_OR_RETURN(auto files, OpenPosixStore(LocalFileSystem(), folders));
  auto objects = OpenObjectStore(NewS3Objects(), std::move(urls));
  // A wrong bucket or key is reported now, and not at the first save. A server that is away may be
  // back by then.
  for (const std::string& root : objects->roots()) {
    const absl::Status found = objects->blobs().KindOf(root).status();
    if (!absl::IsNotFound(found) && !absl::IsUnavailable(found)) SK_RETURN_IF_ERROR(found);
  }
  return std::make_unique<Stores>(std::move(files), std::move(objects));
}

}  // namespace

Stores::Stores(std::unique_ptr<CheckpointStore> files, std::unique_ptr<CheckpointStore> objects)
    : files_(std::move(files)), objects_(std::move(objects)), roots_(files_->roots()) {
  if (objects_) absl::c_copy(objects_->roots(), std::back_inserter(roots_));
}

CheckpointStore& Stores::For(absl::string_view location) {
  return objects_ && IsObjectUrl(location) ? *objects_ : *files_;
}

absl::StatusOr<std::unique_ptr<Stores>> OpenConfinedStores(const std::vector<std::string>& roots) {
  return OpenStores(roots, /*allows_any_bucket=*/false);
}

absl::StatusOr<std::unique_ptr<Stores>> OpenStoresOfAJob(const std::vector<std::string>& roots) {
  return OpenStores(roots, absl::c_linear_search(roots, "/"));
}

void ForgetStorageSettings() { ForgetS3Settings(); }

absl::Status CheckBucketSupport(const std::string& url) { return CheckS3Support(url); }

Stores& DefaultStores() {
  // The stores are never destroyed, because other threads may still use them while the process
  // exits.
  static auto* const stores =
      new Stores(OpenPosixStore(LocalFileSystem()), OpenObjectStore(NewS3Objects(), std::nullopt));
  return *stores;
}

}  // namespace shardkeep
