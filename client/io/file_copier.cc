#include "client/io/file_copier.h"

#include <mutex>

#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

// The thread that copies the last chunk finishes the file.
class OneCopy {
 public:
  OneCopy(BlobStore& source, BlobStore& destination, const FileCopy& file)
      : source_(source), destination_(destination), file_(file), bytes_left_(file.size_bytes) {}

  absl::Status CopyChunk(uint64_t offset, absl::Span<char> chunk) {
    std::call_once(open_once_, [&] { opened_ = Open(); });
    SK_RETURN_IF_ERROR(opened_);
    SK_RETURN_IF_ERROR(from_->ReadAt(offset, chunk, Caching::kBypass));
    SK_RETURN_IF_ERROR(to_->WriteAt(offset, {chunk.data(), chunk.size()}));
    return (bytes_left_ -= chunk.size()) == 0 ? to_->Finish() : absl::OkStatus();
  }

 private:
  absl::Status Open() {
    SK_ASSIGN_OR_RETURN(from_, source_.OpenFile(file_.from));
    if (from_->size() != file_.size_bytes) {
      return Damaged(Printable(file_.from), " has the wrong size, ",
                     Counted(from_->size(), "byte"));
    }
    SK_ASSIGN_OR_RETURN(to_, destination_.CreateFile(file_.to, file_.size_bytes, Readers::kAll));
    return absl::OkStatus();
  }

  BlobStore& source_;
  BlobStore& destination_;
  const FileCopy& file_;
  std::atomic<uint64_t> bytes_left_;
  std::once_flag open_once_;
  absl::Status opened_;
  std::unique_ptr<ReadableFile> from_;
  std::unique_ptr<WritableFile> to_;
};

}  // namespace

absl::Status CopyFiles(Pipeline& pipeline, BlobStore& source, BlobStore& destination,
                       const std::vector<FileCopy>& files,
                       const std::function<void(uint64_t)>& on_progress) {
  Progress progress{pipeline.NewInterruption()};
  std::mutex mu;
  auto file = files.begin();
  std::shared_ptr<OneCopy> copy;
  uint64_t next = 0;
  return pipeline.Run(progress, [&]() -> Pipeline::Task {
    if (file == files.end()) return nullptr;
    if (next == 0) copy = std::make_shared<OneCopy>(source, destination, *file);
    const uint64_t size = std::min<uint64_t>(pipeline.chunk_bytes(), file->size_bytes - next);
    const uint64_t offset = std::exchange(next, (next + size) % file->size_bytes);
    if (next == 0) ++file;
    return [&, copy, offset, size](Lane& lane) {
      SK_RETURN_IF_ERROR(copy->CopyChunk(offset, {lane.buffer(), size}));
      const std::lock_guard lock(mu);
      if (on_progress) on_progress(progress.done_bytes += size);
      return absl::OkStatus();
    };
  });
}

}  // namespace shardkeep
