#include "common/store/object/object_writer.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/base/parallel.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/base/text.h"
#include "common/format/shard_file.h"

namespace shardkeep {
namespace {

// S3 sets these three limits.
constexpr uint64_t kMaxParts = 10'000;
constexpr uint64_t kMaxObjectBytes = uint64_t{5} << 40;
constexpr uint64_t kMinPartBytes = 8 << 20;

// The unfinished parts of one object span at most this many bytes, or kMinOpenParts if that is
// more. The last two parts of a shard file both wait for its block table.
constexpr uint64_t kWindowBytes = 256 << 20;
constexpr uint64_t kMinOpenParts = 3;
// A copy within the server needs no buffers, so its parts are larger and its requests fewer.
constexpr uint64_t kCopiedPartBytes = 128 << 20;
// A clean-up or `gc` aborts the uploads that their writers have left.
constexpr absl::Duration kAbortPatience = absl::Seconds(2);

}  // namespace

absl::StatusOr<std::unique_ptr<ObjectWriter>> ObjectWriter::Begin(Objects& objects,
                                                                  const std::string& path,
                                                                  uint64_t size_bytes) {
  SK_RETURN_IF_ERROR(
      Annotate(CheckLimit(size_bytes, kMaxObjectBytes, "bytes in one object"), Printable(path)));
  SK_ASSIGN_OR_RETURN(Upload upload, objects.BeginUpload(path));
  return std::unique_ptr<ObjectWriter>(new ObjectWriter(objects, std::move(upload), size_bytes));
}

ObjectWriter::ObjectWriter(Objects& objects, Upload upload, uint64_t size_bytes)
    : objects_(objects),
      upload_(std::move(upload)),
      size_bytes_(size_bytes),
      part_bytes_(std::max(kMinPartBytes, DivideUp(size_bytes, kMaxParts))),
      tags_(DivideUp(size_bytes, part_bytes_)) {}

ObjectWriter::~ObjectWriter() {
  // An exception must not be met with a request, which could throw another.
  if (completed_ || std::uncaught_exceptions() > 0) return;
  const StopScope scope([deadline = absl::Now() + kAbortPatience] {
    return absl::Now() < deadline ? absl::OkStatus() : absl::CancelledError("");
  });
  objects_.AbortUpload(upload_).IgnoreError();
}

absl::StatusOr<char*> ObjectWriter::BufferOf(size_t index) {
  const size_t window = std::max(kMinOpenParts, kWindowBytes / part_bytes_);
  const auto may_go_on = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_) {
    return !error_.ok() || index < first_unfinished_ + window;
  };
  // The thread that was to fill the first unfinished part may have failed before it got here.
  while (!mu_.LockWhenWithTimeout(absl::Condition(&may_go_on), kStopPollInterval)) {
    mu_.Unlock();
    SK_RETURN_IF_ERROR(CheckNotStopped());
  }
  mu_.Unlock();
  const absl::MutexLock lock(&mu_);
  SK_RETURN_IF_ERROR(error_);
  Part& part = open_parts_[index];
  if (!part.bytes && !spare_parts_.empty()) {
    part.bytes = std::move(spare_parts_.back().bytes);
    spare_parts_.pop_back();
  }
  if (!part.bytes) part.bytes.reset(new char[std::min(part_bytes_, size_bytes_)]);
  return part.bytes.get();
}

absl::Status ObjectWriter::Filled(size_t index, uint64_t size) {
  Part part;
  {
    const absl::MutexLock lock(&mu_);
    const uint64_t wanted = std::min(part_bytes_, size_bytes_ - index * part_bytes_);
    if ((open_parts_[index].filled += size) < wanted) return absl::OkStatus();
    part = std::move(open_parts_.extract(index).mapped());
  }
  const absl::StatusOr<std::string> tag =
      objects_.PutPart(upload_, index, {part.bytes.get(), part.filled});
  const absl::MutexLock lock(&mu_);
  spare_parts_.push_back(std::move(part));
  error_.Update(tag.status());
  tags_[index] = tag.value_or("");
  while (first_unfinished_ < tags_.size() && !tags_[first_unfinished_].empty()) ++first_unfinished_;
  if (first_unfinished_ == tags_.size()) spare_parts_.clear();
  return tag.status();
}

absl::Status ObjectWriter::WriteAt(uint64_t offset, absl::string_view bytes) {
  SK_CHECK(offset + bytes.size() <= size_bytes_);
  while (!bytes.empty()) {
    const size_t index = offset / part_bytes_;
    const uint64_t within = offset % part_bytes_;
    SK_ASSIGN_OR_RETURN(char* const buffer, BufferOf(index));
    const size_t size = bytes.copy(buffer + within, part_bytes_ - within);
    SK_RETURN_IF_ERROR(Filled(index, size));
    bytes.remove_prefix(size);
    offset += size;
  }
  return absl::OkStatus();
}

absl::Status ObjectWriter::CopyFrom(const std::string& from) {
  const uint64_t step = std::max(kCopiedPartBytes, part_bytes_);
  std::vector<std::string> tags(DivideUp(size_bytes_, step));
  SK_RETURN_IF_ERROR(ParallelFor(objects_.parallel_requests(), tags.size(), [&](size_t i) {
    const uint64_t size = std::min(step, size_bytes_ - i * step);
    SK_ASSIGN_OR_RETURN(tags[i], objects_.CopyPart(upload_, i, from, i * step, size));
    return absl::OkStatus();
  }));
  const absl::MutexLock lock(&mu_);
  tags_ = std::move(tags);
  first_unfinished_ = tags_.size();
  return absl::OkStatus();
}

absl::Status ObjectWriter::Complete() {
  std::vector<std::string> tags;
  {
    const absl::MutexLock lock(&mu_);
    SK_RETURN_IF_ERROR(error_);
    SK_CHECK(first_unfinished_ == tags_.size());
    tags = tags_;
  }
  if (tags.empty()) {  // An upload must have a part.
    SK_ASSIGN_OR_RETURN(tags.emplace_back(), objects_.PutPart(upload_, 0, ""));
  }
  absl::Status status = objects_.CompleteUpload(upload_, tags);
  if (absl::IsAborted(status)) {
    // A first try may have completed the upload, and its reply may have been lost.
    char first = 0;
    const absl::StatusOr<ObjectInfo> found = objects_.Get(upload_.path, 0, {&first, 1});
    if (found.ok() && found->size == size_bytes_) status = absl::OkStatus();
  }
  completed_ = status.ok();
  return status;
}

}  // namespace shardkeep
