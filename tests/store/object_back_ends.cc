#include "tests/store/object_back_ends.h"

#include "absl/algorithm/container.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/object/object_store.h"
#include "common/store/s3/s3_objects.h"
#include "tests/store/memory_bucket.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

std::unique_ptr<Stores> StoresOn(std::unique_ptr<Objects> objects, BackEnd::Access access,
                                 const std::string& root) {
  std::optional<std::vector<std::string>> roots;
  if (access == BackEnd::Access::kConfinedToRoot) roots = {root};
  return std::make_unique<Stores>(OpenObjectStore(std::move(objects), std::move(roots)));
}

// Returns the objects and the unfinished uploads. Tombstones are left out, since they may stay.
std::vector<std::string> WalkObjects(Objects& objects, const std::string& folder) {
  std::vector<std::string> paths;
  ListQuery query{folder + "/", /*recursive=*/true};
  do {
    const ListPage page = Must(objects.List(query));
    for (const ObjectInfo& object : page.objects) {
      if (BaseName(object.path) != kManifestName || object.size != kTombstoneBytes) {
        paths.push_back(object.path);
      }
    }
    query.token = page.next;
  } while (!query.token.empty());
  for (const Upload& upload : Must(objects.ListUploads(folder))) {
    paths.push_back(upload.path + " (an upload)");
  }
  absl::c_sort(paths);
  return paths;
}

// Every change is durable at once, so a power loss takes nothing away.
class MemoryObjectBackEnd : public SimulatedBackEnd {
 public:
  explicit MemoryObjectBackEnd(MemoryBucket bucket) : bucket_(std::move(bucket)) {}

  std::unique_ptr<Stores> Connect(Access access, Hook hook) override {
    return StoresOn(bucket_.Connect(std::move(hook)), access, root());
  }
  std::vector<std::string> Walk(const std::string& folder) override {
    return WalkObjects(*bucket_.Connect(nullptr), folder);
  }
  void SetObserver(Observer observer) override { bucket_.observer = std::move(observer); }
  void DeliverDelayedRequests() override {
    for (const auto& change : std::exchange(bucket_.delayed, {})) change.apply();
  }
  size_t unsynced_changes() const override { return 0; }
  std::unique_ptr<BackEnd> AfterPowerLoss(const Luck& /*luck*/) const override {
    return std::make_unique<MemoryObjectBackEnd>(MemoryBucket{bucket_.is_lax, bucket_.objects});
  }
  void LosePower(const Luck& /*luck*/) override {}

 private:
  MemoryBucket bucket_;
};

// Runs the hook before each request to a real server, one request at a time.
class HookedObjects : public Objects {
 public:
  explicit HookedObjects(BackEnd::Hook hook) : hook_(std::move(hook)) {}

  int parallel_requests() const override { return hook_ ? 1 : base_->parallel_requests(); }
  std::string ServerOf(const std::string& path) override { return base_->ServerOf(path); }
  absl::StatusOr<ObjectInfo> Get(const std::string& path, uint64_t offset,
                                 absl::Span<char> out) override {
    SK_RETURN_IF_ERROR(Before(Op::kOpen, path));
    return base_->Get(path, offset, out);
  }
  absl::StatusOr<ObjectInfo> Put(const std::string& path, absl::string_view bytes,
                                 const Condition& condition) override {
    SK_RETURN_IF_ERROR(Before(Op::kCreate, path));
    return base_->Put(path, bytes, condition);
  }
  absl::Status Delete(const std::string& path, const Condition& condition) override {
    SK_RETURN_IF_ERROR(Before(Op::kRemove, path));
    return base_->Delete(path, condition);
  }
  absl::StatusOr<ListPage> List(const ListQuery& query) override {
    SK_RETURN_IF_ERROR(Before(Op::kList, query.prefix));
    return base_->List(query);
  }
  absl::StatusOr<Upload> BeginUpload(const std::string& path) override {
    return base_->BeginUpload(path);
  }
  absl::StatusOr<std::string> PutPart(const Upload& upload, size_t index,
                                      absl::string_view bytes) override {
    return base_->PutPart(upload, index, bytes);
  }
  absl::StatusOr<std::string> CopyPart(const Upload& upload, size_t index, const std::string& from,
                                       uint64_t offset, uint64_t size) override {
    return base_->CopyPart(upload, index, from, offset, size);
  }
  absl::Status CopyWhole(const std::string& from, const std::string& to) override {
    return base_->CopyWhole(from, to);
  }
  absl::Status CompleteUpload(const Upload& upload, const std::vector<std::string>& tags) override {
    return base_->CompleteUpload(upload, tags);
  }
  absl::Status AbortUpload(const Upload& upload) override { return base_->AbortUpload(upload); }
  absl::StatusOr<std::vector<Upload>> ListUploads(const std::string& folder) override {
    SK_RETURN_IF_ERROR(Before(Op::kList, folder));
    return base_->ListUploads(folder);
  }

 private:
  absl::Status Before(Op op, const std::string& path) const {
    return hook_ ? hook_(op, path) : absl::OkStatus();
  }

  const BackEnd::Hook hook_;
  const std::unique_ptr<Objects> base_ = NewS3Objects();
};

class ServerBackEnd : public BackEnd {
 public:
  explicit ServerBackEnd(const std::string& url) : root_(JoinPath(url, RandomId())) {}

  std::string root() const override { return root_; }
  std::unique_ptr<Stores> Connect(Access access, Hook hook) override {
    return StoresOn(std::make_unique<HookedObjects>(std::move(hook)), access, root_);
  }
  std::vector<std::string> Walk(const std::string& folder) override {
    return WalkObjects(*NewS3Objects(), folder);
  }

 private:
  const std::string root_;
};

}  // namespace

std::unique_ptr<SimulatedBackEnd> NewMemoryObjectBackEnd(bool is_lax) {
  return std::make_unique<MemoryObjectBackEnd>(MemoryBucket{is_lax});
}

std::unique_ptr<BackEnd> NewServerBackEnd(const std::string& url) {
  return std::make_unique<ServerBackEnd>(url);
}

}  // namespace shardkeep
