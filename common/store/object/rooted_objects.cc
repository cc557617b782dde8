#include "common/store/object/rooted_objects.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// The methods that take an Upload need no check, because only a checked request gives one out.
class RootedObjects : public Objects {
 public:
  RootedObjects(std::unique_ptr<Objects> base, std::vector<std::string> roots)
      : base_(std::move(base)), roots_(std::move(roots)) {}

  int parallel_requests() const override { return base_->parallel_requests(); }
  std::string ServerOf(const std::string& path) override { return base_->ServerOf(path); }

  absl::StatusOr<ObjectInfo> Get(const std::string& path, uint64_t offset,
                                 absl::Span<char> out) override {
    SK_RETURN_IF_ERROR(CheckWithinRoots(path, roots_));
    return base_->Get(path, offset, out);
  }
  absl::StatusOr<ObjectInfo> Put(const std::string& path, absl::string_view bytes,
                                 const Condition& condition) override {
    SK_RETURN_IF_ERROR(CheckWithinRoots(path, roots_));
    return base_->Put(path, bytes, condition);
  }
  absl::Status Delete(const std::string& path, const Condition& condition) override {
    SK_RETURN_IF_ERROR(CheckWithinRoots(path, roots_));
    return base_->Delete(path, condition);
  }
  absl::StatusOr<ListPage> List(const ListQuery& query) override {
    SK_RETURN_IF_ERROR(CheckWithinRoots(query.prefix, roots_));
    return base_->List(query);
  }
  absl::StatusOr<Upload> BeginUpload(const std::string& path) override {
    SK_RETURN_IF_ERROR(CheckWithinRoots(path, roots_));
    return base_->BeginUpload(path);
  }
  absl::StatusOr<std::string> PutPart(const Upload& upload, size_t index,
                                      absl::string_view bytes) override {
    return base_->PutPart(upload, index, bytes);
  }
  absl::StatusOr<std::string> CopyPart(const Upload& upload, size_t index, const std::string& from,
                                       uint64_t offset, uint64_t size) override {
    SK_RETURN_IF_ERROR(CheckWithinRoots(from, roots_));
    return base_->CopyPart(upload, index, from, offset, size);
  }
  absl::Status CopyWhole(const std::string& from, const std::string& to) override {
    SK_RETURN_IF_ERROR(CheckWithinRoots(from, roots_));
    SK_RETURN_IF_ERROR(CheckWithinRoots(to, roots_));
    return base_->CopyWhole(from, to);
  }
  absl::Status CompleteUpload(const Upload& upload, const std::vector<std::string>& tags) override {
    return base_->CompleteUpload(upload, tags);
  }
  absl::Status AbortUpload(const Upload& upload) override { return base_->AbortUpload(upload); }
  absl::StatusOr<std::vector<Upload>> ListUploads(const std::string& folder) override {
    SK_RETURN_IF_ERROR(CheckWithinRoots(folder, roots_));
    return base_->ListUploads(folder);
  }

 private:
  const std::unique_ptr<Objects> base_;
  const std::vector<std::string> roots_;
};

}  // namespace

absl::Status CheckWithinRoots(const std::string& path, const std::vector<std::string>& roots) {
  if (absl::c_any_of(roots, [&](const std::string& root) { return IsWithin(path, root); })) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(absl::StrCat(
      Printable(path), " is outside the coordinator's roots (",
      roots.empty() ? "no --root is a URL" : "--root " + Printable(absl::StrJoin(roots, " ")),
      ")"));
}

std::unique_ptr<Objects> ConfineObjects(std::unique_ptr<Objects> objects,
                                        std::vector<std::string> roots) {
  return std::make_unique<RootedObjects>(std::move(objects), std::move(roots));
}

}  // namespace shardkeep
