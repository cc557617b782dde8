#include "client/io/shard_writer.h"

#include <algorithm>
#include <deque>

#include "absl/hash/hash.h"
#include "common/base/status.h"
#include "common/format/checksum.h"
#include "common/format/shard_file.h"

namespace shardkeep {
namespace {

// Host memory is copied and checksummed in steps that stay in the core's own cache.
constexpr uint64_t kCachedStepBytes = 4 * kBlockBytes;

// Writes one file. Its chunks may be written from any threads. The thread that completes the last
// chunk finishes the file.
class FileWriter {
 public:
  FileWriter(CreateShardFile create, const std::string& id, SavedFile& saved)
      : create_(create),
        id_(id),
        saved_(saved),
        image_(*saved.image),
        table_(BlockTableBytes(DataBytes(saved.record)) / sizeof(uint32_t)),
        bytes_left_(DataBytes(saved.record)) {
    table_[0] = Crc32c(image_.header());
    saved.non_finite.assign(image_.tensor_count(), {});
    saved.signatures.clear();
    for (size_t i = 0; i < image_.tensor_count(); ++i)
      saved.signatures.push_back({image_.StartOf(i)});
    if (saved.wants_hash) block_hashes_.resize((table_.size() - 1) * kFingerprintBytes);
  }

  absl::Status WriteChunk(uint64_t begin, uint64_t size, Lane& lane) {
    const uint64_t step = image_.is_on_device() ? size : kCachedStepBytes;
    for (uint64_t done = 0; done < size; done += step) {
      SK_RETURN_IF_ERROR(
          Fill(lane, lane.buffer() + done, begin + done, std::min(step, size - done)));
    }
    std::call_once(create_once_, [&] { file_ = Create(); });
    SK_RETURN_IF_ERROR(file_.status());
    // A tail that does not fill a sector is written later, together with the block table.
    const uint64_t aligned = size / kMaxIoAlignment * kMaxIoAlignment;
    if (aligned < size) tail_.assign(lane.buffer() + aligned, size - aligned);
    SK_RETURN_IF_ERROR((*file_)->WriteAt(image_.header().size() + begin, {lane.buffer(), aligned}));
    return (bytes_left_ -= size) == 0 ? Finish() : absl::OkStatus();
  }

 private:
  // Copies `size` bytes of the data, starting at `begin`, to `out`. Records the checksums of their
  // blocks, and counts their NaNs and infinities.
  absl::Status Fill(Lane& lane, char* out, uint64_t begin, uint64_t size) {
    absl::Status status = image_.Fetch(lane, out, begin, size);
    status.Update(lane.Wait());
    for (uint64_t done = 0; done < size; done += kBlockBytes) {
      const absl::string_view block(out + done, std::min(kBlockBytes, size - done));
      const uint64_t number = (begin + done) / kBlockBytes;
      const uint32_t crc = table_[1 + number] = Crc32c(block);
      if (!block_hashes_.empty()) {
        Fingerprint(block).copy(&block_hashes_[number * kFingerprintBytes], kFingerprintBytes);
      }
      image_.ForEachTensorIn(block, begin + done,
                             [&](size_t tensor, uint64_t at, absl::string_view part) {
                               saved_.CountNonFiniteIn(tensor, part);
                               saved_.signatures[tensor].Add(
                                   at, part, part.size() == block.size() ? crc : Crc32c(part));
                             });
    }
    return status;
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create() {
    SK_ASSIGN_OR_RETURN(auto file, create_(saved_.record));
    SK_RETURN_IF_ERROR(file->WriteAt(0, image_.header()));
    return file;
  }

  absl::Status Finish() {
    v1::ShardFile& record = saved_.record;
    const absl::string_view table(reinterpret_cast<const char*>(table_.data()),
                                  table_.size() * sizeof(uint32_t));
    record.set_checksum(FileChecksum(id_, record, table));
    if (!block_hashes_.empty())
      record.set_content_hash(ContentHash(image_.header(), block_hashes_));
    const std::unique_ptr<WritableFile> file = std::move(*file_);
    const uint64_t tail_offset = record.header_bytes() + DataBytes(record) - tail_.size();
    SK_RETURN_IF_ERROR(file->WriteAt(tail_offset, absl::StrCat(tail_, table)));
    return file->Finish();
  }

  const CreateShardFile create_;
  const std::string& id_;
  SavedFile& saved_;
  const FileImage& image_;
  std::once_flag create_once_;
  absl::StatusOr<std::unique_ptr<WritableFile>> file_;
  std::vector<uint32_t> table_;
  std::string block_hashes_;
  std::string tail_;
  std::atomic<uint64_t> bytes_left_;
};

}  // namespace

void TensorSignature::Add(uint64_t at, absl::string_view part, uint32_t crc) {
  constexpr uint64_t kHeadBytes = 64;
  std::atomic_ref(whole) += crc * (2 * at + 1);
  if (at - start >= kHeadBytes) return;
  uint64_t sum = 0;
  for (uint64_t i = at - start; const char byte : part.substr(0, kHeadBytes - i))
    sum += absl::HashOf(i++, byte);
  std::atomic_ref(head) += sum;
}

void SavedFile::CountNonFiniteIn(size_t tensor, absl::string_view bytes) {
  const NonFinite found = CountNonFinite(image->dtype(tensor), bytes);
  if (!found.any()) return;
  const std::lock_guard lock(mu_);
  non_finite[tensor].nans += found.nans;
  non_finite[tensor].infinities += found.infinities;
}

absl::Status ForEachChunk(Pipeline& pipeline, const std::vector<SavedFile*>& files,
                          Progress& progress, ChunkWork work) {
  std::vector<uint64_t> sizes;
  sizes.reserve(files.size());
  for (const SavedFile* file : files) sizes.push_back(DataBytes(file->image->record()));
  return ForEachChunk(pipeline, sizes, progress, work);
}

absl::Status ForEachChunk(Pipeline& pipeline, const std::vector<uint64_t>& sizes,
                          Progress& progress, ChunkWork work) {
  size_t current = 0;
  uint64_t next = 0;
  return pipeline.Run(progress, [&]() -> Pipeline::Task {
    if (current < sizes.size() && next == sizes[current]) {
      ++current;
      next = 0;
    }
    if (current == sizes.size()) return nullptr;
    const uint64_t size = std::min<uint64_t>(pipeline.chunk_bytes(), sizes[current] - next);
    return [&, file = current, begin = std::exchange(next, next + size), size](Lane& lane) {
      SK_RETURN_IF_ERROR(work(file, begin, size, lane));
      progress.done_bytes += size;
      return absl::OkStatus();
    };
  });
}

absl::Status WriteShardFiles(Pipeline& pipeline, CreateShardFile create, const std::string& id,
                             const std::vector<SavedFile*>& files, Progress& progress) {
  std::deque<FileWriter> writers;
  uint64_t total_bytes = 0;
  for (SavedFile* file : files) {
    writers.emplace_back(create, id, *file);
    total_bytes += DataBytes(file->record);
  }
  progress.Restart(total_bytes);
  return ForEachChunk(pipeline, files, progress,
                      [&](size_t file, uint64_t begin, uint64_t size, Lane& lane) {
                        return writers[file].WriteChunk(begin, size, lane);
                      });
}

}  // namespace shardkeep
