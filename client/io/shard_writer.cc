#include "client/io/shard_writer.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "common/base/status.h"
#include "common/format/checksum.h"
#include "common/format/little_endian.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// Host memory is copied and checksummed in steps that stay in the core's own cache.
constexpr uint64_t kCachedStepBytes = 4 * kBlockBytes;

// Writes one file. Its chunks may be written in any order and from any threads. The thread that
// completes the last chunk finishes the file.
class FileWriter {
 public:
  FileWriter(BlobStore& blobs, std::string path, const std::string& id, uint64_t chunk_bytes)
      : blobs_(blobs), path_(std::move(path)), id_(id), chunk_bytes_(chunk_bytes) {}

  absl::Status Plan(uint32_t rank, uint32_t index, FileContents contents) {
    for (View& view : contents.views) Append(std::move(view));
    for (const SafetensorsEntry& entry : contents.entries) dtypes_.push_back(entry.dtype);
    non_finite_.resize(dtypes_.size());
    record_.set_rank(rank);
    record_.set_index(index);
    record_.set_tensor_bytes(ends_.empty() ? 0 : ends_.back());
    if (!contents.values.empty()) {
      AppendValues(contents.values);
      record_.set_value_bytes(ends_.back() - record_.tensor_bytes());
      contents.entries.push_back(ByteEntry(kValuesEntry, record_.value_bytes()));
    }
    const uint64_t data_bytes = DataBytes(record_);
    contents.entries.push_back(ByteEntry(kBlockTableEntry, BlockTableBytes(data_bytes)));
    SK_ASSIGN_OR_RETURN(header_,
                        EncodeSafetensorsHeader(contents.entries, SafetensorsUse::kShards));
    record_.set_header_bytes(header_.size());
    table_.resize(BlockTableBytes(data_bytes) / sizeof(uint32_t));
    table_[0] = Crc32c(header_);
    chunks_left_ = chunk_count();
    return absl::OkStatus();
  }

  uint64_t chunk_count() const { return DivideUp(DataBytes(record_), chunk_bytes_); }
  const v1::ShardFile& record() const { return record_; }
  // Call this only after all chunks have been written.
  WrittenFile Result() && { return {std::move(record_), std::move(non_finite_)}; }

  absl::Status WriteChunk(uint64_t chunk, Lane& lane, Progress& progress) {
    const uint64_t begin = chunk * chunk_bytes_;
    const uint64_t size = std::min(chunk_bytes_, DataBytes(record_) - begin);
    const uint64_t step = on_device_ ? size : kCachedStepBytes;
    for (uint64_t done = 0; done < size; done += step) {
      SK_RETURN_IF_ERROR(
          Fill(lane, lane.buffer() + done, begin + done, std::min(step, size - done)));
    }
    std::call_once(create_once_, [&] { file_ = Create(); });
    SK_RETURN_IF_ERROR(file_.status());
    // A tail that does not fill a sector is written later, together with the block table.
    const uint64_t aligned = size / kMaxIoAlignment * kMaxIoAlignment;
    if (aligned < size) tail_.assign(lane.buffer() + aligned, size - aligned);
    SK_RETURN_IF_ERROR((*file_)->WriteAt(header_.size() + begin, {lane.buffer(), aligned}));
    progress.done_bytes += size;
    return --chunks_left_ == 0 ? Finish() : absl::OkStatus();
  }

 private:
  static SafetensorsEntry ByteEntry(absl::string_view name, uint64_t size) {
    return {std::string(name), DType::kUInt8, Box::Whole({static_cast<int64_t>(size)})};
  }

  void Append(View view) {
    on_device_ |= view.device != nullptr;
    ends_.push_back((ends_.empty() ? 0 : ends_.back()) + Volume(view.sizes) * view.element_bytes);
    views_.push_back(std::move(view));
  }

  void AppendValues(const std::vector<absl::string_view>& values) {
    uint64_t offset = (values.size() + 1) * sizeof(uint64_t);
    for (absl::string_view value : values) {
      AppendLittle(value_index_, std::exchange(offset, offset + value.size()));
    }
    AppendLittle(value_index_, offset);
    const auto append = [&](absl::string_view bytes) {
      Append(View::Dense(const_cast<char*>(bytes.data()), {std::ssize(bytes)}, 1));
    };
    append(value_index_);
    std::for_each(values.begin(), values.end(), append);
  }

  // Copies `size` bytes of the data, starting at `begin`, to `out`. Records the checksums of their
  // blocks, and counts their NaNs and infinities. No element straddles `begin`, because `begin` is
  // a multiple of the block size and every tensor is aligned.
  absl::Status Fill(Lane& lane, char* out, uint64_t begin, uint64_t size) {
    absl::Status status;
    const uint64_t end = begin + size;
    size_t i = std::upper_bound(ends_.begin(), ends_.end(), begin) - ends_.begin();
    for (uint64_t at = begin; at < end; at = ends_[i++]) {
      const View& view = views_[i];
      const uint64_t start = i == 0 ? 0 : ends_[i - 1];
      const auto element = [&](uint64_t byte) {
        return static_cast<int64_t>(byte - start) / view.element_bytes;
      };
      SplitRange(view.sizes, element(at), element(std::min(end, ends_[i])),
                 [&](const Box& box, int64_t first) {
                   char* to = out + (start + first * view.element_bytes - begin);
                   status.Update(lane.Fetch(to, view.Slice(box)));
                 });
    }
    status.Update(lane.Wait());
    for (uint64_t done = 0; done < size; done += kBlockBytes) {
      const absl::string_view block(out + done, std::min(kBlockBytes, size - done));
      table_[1 + (begin + done) / kBlockBytes] = Crc32c(block);
      CountNonFiniteIn(block, begin + done);
    }
    return status;
  }

  // `bytes` are the bytes of the data that start at the offset `begin`.
  void CountNonFiniteIn(absl::string_view bytes, uint64_t begin) {
    size_t i = std::upper_bound(ends_.begin(), ends_.end(), begin) - ends_.begin();
    for (; !bytes.empty() && i < dtypes_.size(); begin = ends_[i++]) {
      const absl::string_view part = bytes.substr(0, ends_[i] - begin);
      bytes.remove_prefix(part.size());
      const NonFinite found = CountNonFinite(dtypes_[i], part);
      if (!found.any()) continue;
      const std::lock_guard lock(non_finite_mu_);
      non_finite_[i].nans += found.nans;
      non_finite_[i].infinities += found.infinities;
    }
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create() {
    SK_ASSIGN_OR_RETURN(auto file, blobs_.CreateFile(path_, FileBytes(record_), Readers::kAll));
    SK_RETURN_IF_ERROR(file->WriteAt(0, header_));
    return file;
  }

  absl::Status Finish() {
    const absl::string_view table(reinterpret_cast<const char*>(table_.data()),
                                  table_.size() * sizeof(uint32_t));
    record_.set_checksum(FileChecksum(id_, record_, table));
    const std::unique_ptr<WritableFile> file = std::move(*file_);
    const uint64_t tail_offset = header_.size() + DataBytes(record_) - tail_.size();
    SK_RETURN_IF_ERROR(file->WriteAt(tail_offset, absl::StrCat(tail_, table)));
    return file->Finish();
  }

  BlobStore& blobs_;
  const std::string path_;
  const std::string& id_;
  const uint64_t chunk_bytes_;
  v1::ShardFile record_;
  std::string header_;
  // The file's data consists of these views, back to back. `ends_` has the offset of the end of
  // each.
  std::vector<View> views_;
  std::vector<uint64_t> ends_;
  std::string value_index_;
  bool on_device_ = false;
  // The dtypes of the views that are tensors. Those views come first.
  std::vector<DType> dtypes_;
  std::mutex non_finite_mu_;
  std::vector<NonFinite> non_finite_;

  std::once_flag create_once_;
  absl::StatusOr<std::unique_ptr<WritableFile>> file_;
  std::vector<uint32_t> table_;
  std::string tail_;
  std::atomic<uint64_t> chunks_left_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<WrittenFile>> WriteShardFiles(Pipeline& pipeline, BlobStore& blobs,
                                                         const std::string& folder,
                                                         const std::string& id, uint32_t rank,
                                                         std::vector<FileContents> files,
                                                         Progress& progress) {
  std::deque<FileWriter> writers;
  uint64_t total_bytes = 0;
  for (uint32_t index = 0; index < files.size(); ++index) {
    FileWriter& writer = writers.emplace_back(blobs, JoinPath(folder, ShardFileName(rank, index)),
                                              id, pipeline.chunk_bytes());
    SK_RETURN_IF_ERROR(writer.Plan(rank, index, std::move(files[index])));
    total_bytes += DataBytes(writer.record());
  }
  progress.Restart(total_bytes);

  auto current = writers.begin();
  uint64_t next_chunk = 0;
  SK_RETURN_IF_ERROR(pipeline.Run(progress, [&]() -> Pipeline::Task {
    if (current != writers.end() && next_chunk == current->chunk_count()) {
      ++current;
      next_chunk = 0;
    }
    if (current == writers.end()) return nullptr;
    return [&progress, writer = &*current, chunk = next_chunk++](Lane& lane) {
      return writer->WriteChunk(chunk, lane, progress);
    };
  }));
  std::vector<WrittenFile> written;
  written.reserve(writers.size());
  for (FileWriter& writer : writers) written.push_back(std::move(writer).Result());
  return written;
}

}  // namespace shardkeep
