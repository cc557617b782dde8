#include "client/tier/checked_copy.h"

#include <deque>
#include <mutex>
#include <numeric>

#include "common/base/status.h"
#include "common/format/shard_file.h"

namespace shardkeep {
namespace {

// The thread that copies the last chunk finishes the file.
class CheckedFileCopier {
 public:
  CheckedFileCopier(const CheckedCopy& file, CreateShardFile create)
      : record_(*file.record), from_(*file.from), create_(create), bytes_left_(data_bytes()) {}

  uint64_t data_bytes() const { return DataBytes(record_); }

  absl::Status CopyChunk(uint64_t begin, uint64_t size, char* buffer) {
    std::call_once(create_once_, [&] { to_ = Create(); });
    SK_RETURN_IF_ERROR(to_.status());
    const auto name = [](uint64_t /*begin*/, uint64_t /*end*/) {
      return std::string("saved data");
    };
    SK_RETURN_IF_ERROR(from_
                           .ReadBlocks(begin / kBlockBytes, DivideUp(size, kBlockBytes), buffer,
                                       Caching::kKeep, name)
                           .status());
    // A tail that does not fill a sector is written later, together with the block table.
    const uint64_t aligned = size / kMaxIoAlignment * kMaxIoAlignment;
    if (aligned < size) tail_.assign(buffer + aligned, size - aligned);
    SK_RETURN_IF_ERROR((*to_)->WriteAt(record_.header_bytes() + begin, {buffer, aligned}));
    if ((bytes_left_ -= size) > 0) return absl::OkStatus();
    SK_RETURN_IF_ERROR((*to_)->WriteAt(record_.header_bytes() + data_bytes() - tail_.size(),
                                       tail_ + from_.block_table()));
    return (*to_)->Finish();
  }

 private:
  absl::StatusOr<std::unique_ptr<WritableFile>> Create() {
    SK_ASSIGN_OR_RETURN(const std::string header, from_.ReadHeader());
    SK_ASSIGN_OR_RETURN(std::unique_ptr<WritableFile> file, create_(record_));
    SK_RETURN_IF_ERROR(file->WriteAt(0, header));
    return file;
  }

  const v1::ShardFile& record_;
  const CheckedFile& from_;
  const CreateShardFile create_;
  std::once_flag create_once_;
  absl::StatusOr<std::unique_ptr<WritableFile>> to_;
  std::string tail_;
  std::atomic<uint64_t> bytes_left_;
};

}  // namespace

absl::Status CopyCheckedFiles(Pipeline& pipeline, const std::vector<CheckedCopy>& files,
                              CreateShardFile create, Progress& progress) {
  std::deque<CheckedFileCopier> copiers;
  std::vector<uint64_t> sizes;
  sizes.reserve(files.size());
  for (const CheckedCopy& file : files)
    sizes.push_back(copiers.emplace_back(file, create).data_bytes());
  progress.Restart(std::accumulate(sizes.begin(), sizes.end(), uint64_t{0}));
  return ForEachChunk(pipeline, sizes, progress,
                      [&](size_t file, uint64_t begin, uint64_t size, Lane& lane) {
                        return copiers[file].CopyChunk(begin, size, lane.buffer());
                      });
}

}  // namespace shardkeep
