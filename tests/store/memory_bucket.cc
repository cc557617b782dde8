#include "tests/store/memory_bucket.h"

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/format/checksum.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/retry.h"

namespace shardkeep {
namespace {

using BucketChange = SimulatedBackEnd::Change;

constexpr size_t kPageEntries = 5;
constexpr int64_t kLongestDelay = 40;

void Tell(const MemoryBucket& bucket, const BucketChange& change) {
  if (bucket.observer) bucket.observer(change);
}

absl::Status CheckCondition(const MemoryBucket& bucket, const std::string& path,
                            const Condition& condition) {
  const auto found = bucket.objects.find(path);
  const bool is_absent = found == bucket.objects.end();
  if (!condition || *condition == (is_absent ? kAbsent : found->second.info.version) ||
      (is_absent && bucket.is_lax)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(path + " has another version");
}

ObjectInfo Store(MemoryBucket& bucket, const std::string& path, const std::string& bytes) {
  const auto commit_in = [](const std::string& manifest) {
    return DecodeManifest(manifest).value_or(v1::Manifest()).commit().id();
  };
  const ObjectInfo info{path, bytes.size(), absl::StrCat(Hash64(bytes)),
                        absl::FromUnixNanos(bucket.requests)};
  const auto old =
      std::exchange(bucket.objects[path], {std::make_shared<std::string>(bytes), info});
  const std::string folder = ParentPath(path);
  BucketChange change{BucketChange::kOther, "puts " + path};
  if (BaseName(path) == kPendingName && !old.bytes) {
    change = {BucketChange::kBegun, change.text, ParentPath(folder),
              *ShardsFolderId(BaseName(folder))};
  } else if (BaseName(path) == kManifestName && !commit_in(bytes).empty() &&
             (!old.bytes || commit_in(*old.bytes) != commit_in(bytes))) {
    change = {BucketChange::kCommitted, "commits " + path, folder};
  }
  Tell(bucket, change);
  return info;
}

class BucketView : public Objects {
 public:
  BucketView(MemoryBucket& bucket, BackEnd::Hook hook) : bucket_(bucket), hook_(std::move(hook)) {}

  int parallel_requests() const override { return 1; }
  std::string ServerOf(const std::string& /*path*/) override { return "the bucket"; }

  absl::StatusOr<ObjectInfo> Get(const std::string& path, uint64_t offset,
                                 absl::Span<char> out) override {
    SK_RETURN_IF_ERROR(Before(Op::kOpen, path));
    const auto found = bucket_.objects.find(path);
    if (found == bucket_.objects.end()) return absl::NotFoundError(path + " does not exist");
    const std::string& bytes = *found->second.bytes;
    if (offset == kLastBytes) offset = bytes.size() - std::min(bytes.size(), out.size());
    if (offset > 0 && offset >= bytes.size()) return absl::OutOfRangeError(path);
    bytes.copy(out.data(), out.size(), offset);
    return found->second.info;
  }

  absl::StatusOr<ObjectInfo> Put(const std::string& path, absl::string_view bytes,
                                 const Condition& condition) override {
    const bool publishes = BaseName(path) == kManifestName && !IsTombstone(bytes);
    SK_RETURN_IF_ERROR(Change(publishes ? Op::kPublish : Op::kCreate, path,
                              [&bucket = bucket_, path, bytes = std::string(bytes), condition] {
                                SK_RETURN_IF_ERROR(CheckCondition(bucket, path, condition));
                                Store(bucket, path, bytes);
                                return absl::OkStatus();
                              }));
    ObjectInfo info = bucket_.objects.at(path).info;
    if (publishes) SK_RETURN_IF_ERROR(Before(Op::kPublished, path));
    return info;
  }

  absl::Status Delete(const std::string& path, const Condition& condition) override {
    return Change(Op::kRemove, path, [&bucket = bucket_, path, condition] {
      if (!bucket.is_lax) SK_RETURN_IF_ERROR(CheckCondition(bucket, path, condition));
      if (bucket.objects.erase(path) == 0) return absl::OkStatus();
      const std::string folder = ParentPath(path);
      Tell(bucket,
           {IsShardFileName(BaseName(path)) ? BucketChange::kShardRemoved : BucketChange::kOther,
            "deletes " + path, ParentPath(folder), ShardsFolderId(BaseName(folder)).value_or("")});
      return absl::OkStatus();
    });
  }

  absl::StatusOr<ListPage> List(const ListQuery& query) override {
    SK_RETURN_IF_ERROR(Before(Op::kList, query.prefix));
    ListPage page;
    std::string last = query.after + query.token;
    for (const auto& [path, object] : bucket_.objects) {
      if (!absl::StartsWith(path, query.prefix)) continue;
      const size_t slash =
          query.recursive ? std::string::npos : path.find('/', query.prefix.size());
      const std::string name = slash == std::string::npos ? path : path.substr(0, slash + 1);
      if (name <= last) continue;
      if (page.objects.size() + page.folders.size() == kPageEntries) {
        page.next = last;
        break;
      }
      last = name;
      name == path ? page.objects.push_back(object.info)
                   : page.folders.push_back(path.substr(0, slash));
    }
    return page;
  }

  absl::StatusOr<Upload> BeginUpload(const std::string& path) override {
    const auto id = std::make_shared<std::string>();
    SK_RETURN_IF_ERROR(Change(Op::kCreate, path, [&bucket = bucket_, path, id] {
      *id = absl::StrCat(path, "#", bucket.requests);
      bucket.uploads[*id] = {{path, *id, absl::FromUnixNanos(bucket.requests)}};
      return absl::OkStatus();
    }));
    return Upload{path, *id};
  }

  absl::StatusOr<std::string> PutPart(const Upload& upload, size_t index,
                                      absl::string_view bytes) override {
    SK_RETURN_IF_ERROR(Before(Op::kWrite, upload.path));
    if (!bucket_.uploads.contains(upload.id)) return absl::AbortedError("no such upload");
    bucket_.uploads[upload.id].parts[index] = std::string(bytes);
    return "tag";
  }

  absl::StatusOr<std::string> CopyPart(const Upload& upload, size_t index, const std::string& from,
                                       uint64_t offset, uint64_t size) override {
    std::string bytes(size, '\0');
    SK_RETURN_IF_ERROR(Get(from, offset, absl::MakeSpan(bytes)).status());
    return PutPart(upload, index, bytes);
  }

  absl::Status CopyWhole(const std::string& /*from*/, const std::string& /*to*/) override {
    return absl::UnimplementedError("this bucket copies in parts");
  }

  absl::Status CompleteUpload(const Upload& upload,
                              const std::vector<std::string>& /*tags*/) override {
    return Change(Op::kFinish, upload.path, [&bucket = bucket_, upload] {
      const auto open = bucket.uploads.extract(upload.id);
      if (open.empty()) return absl::AbortedError("no such upload");
      std::string bytes;
      for (const auto& [index, part] : open.mapped().parts) bytes += part;
      Store(bucket, upload.path, bytes);
      return absl::OkStatus();
    });
  }

  absl::Status AbortUpload(const Upload& upload) override {
    // A writer aborts its upload in its destructor, where the hook must not end the process.
    if (upload.begun_at != absl::Time()) SK_RETURN_IF_ERROR(Before(Op::kRemove, upload.path));
    bucket_.uploads.erase(upload.id);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Upload>> ListUploads(const std::string& folder) override {
    SK_RETURN_IF_ERROR(Before(Op::kList, folder));
    std::vector<Upload> found;
    for (const auto& [id, open] : bucket_.uploads) {
      if (IsWithin(open.upload.path, folder)) found.push_back(open.upload);
    }
    return found;
  }

 private:
  absl::Status Before(Op op, const std::string& path) {
    if (!hook_) return absl::OkStatus();
    const absl::Status status = hook_(op, path);
    ++bucket_.requests;
    while (!bucket_.delayed.empty() && bucket_.delayed.front().arrives_at <= bucket_.requests) {
      const std::function<void()> apply = std::move(bucket_.delayed.front().apply);
      bucket_.delayed.pop_front();
      apply();
    }
    return status.ok() ? status : AlreadyRetried(status);
  }

  absl::Status Change(Op op, const std::string& path, const std::function<absl::Status()>& apply) {
    absl::Status status = Before(op, path);
    if (status.ok()) return apply();
    if (absl::IsUnavailable(status)) {
      const auto delay =
          static_cast<int64_t>(Hash64(absl::StrCat(bucket_.requests)) % kLongestDelay);
      bucket_.delayed.push_back({bucket_.requests + delay, [apply] { apply().IgnoreError(); }});
    }
    return status;
  }

  MemoryBucket& bucket_;
  const BackEnd::Hook hook_;
};

}  // namespace

std::unique_ptr<Objects> MemoryBucket::Connect(BackEnd::Hook hook) {
  return std::make_unique<BucketView>(*this, std::move(hook));
}

}  // namespace shardkeep
