#include "client/io/box_reader.h"

#include <algorithm>
#include <mutex>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"
#include "common/lifecycle/checked_file.h"

namespace shardkeep {
namespace {

constexpr size_t kCachedWindowBytes = 8 * kBlockBytes;

// Returns true if the view has a gap of at least a whole block between its elements. Only such a
// gap can save reading a block.
bool HasWideGap(const View& view) {
  int64_t extent = view.element_bytes;
  for (size_t d = view.sizes.size(); d-- > 0;) {
    if (view.sizes[d] > 1 && view.strides[d] - extent >= static_cast<int64_t>(kBlockBytes))
      return true;
    extent += (view.sizes[d] - 1) * view.strides[d];
  }
  return false;
}

// The set of blocks that are needed from one window. It has room for one block more than the
// window, because an element of a plain file may start within the window and end outside it.
class BlockSet {
 public:
  explicit BlockSet(uint64_t window_bytes) : needed_(window_bytes / kBlockBytes + 1) {}

  // Adds the blocks that `view` touches. The view starts `offset` bytes into the window, and its
  // strides must descend.
  void Add(int64_t offset, View view) {
    if (HasWideGap(view)) {
      const auto outer =
          std::find_if(view.sizes.begin(), view.sizes.end(), [](int64_t size) { return size > 1; });
      const int64_t stride = view.strides[outer - view.sizes.begin()];
      for (int64_t left = std::exchange(*outer, 1); left > 0; --left, offset += stride)
        Add(offset, view);
      return;
    }
    for (uint64_t block = offset / kBlockBytes;
         block * kBlockBytes < uint64_t(offset + Extent(view)); ++block) {
      needed_[block] = true;
    }
  }

  // Also needs the blocks of each gap that has at most `gap_bytes`.
  void CloseGaps(uint64_t gap_bytes) {
    auto end = needed_.begin();
    for (auto next = end; (next = std::find(next, needed_.end(), true)) != needed_.end();) {
      if (end != needed_.begin() && (next - end) * kBlockBytes <= gap_bytes) {
        std::fill(end, next, true);
      }
      end = ++next;
    }
  }

  // Calls `visit(first, count)` for each run of needed blocks, and stops at the first error.
  absl::Status ForEachRun(absl::FunctionRef<absl::Status(uint64_t, uint64_t)> visit) const {
    for (auto first = needed_.begin();
         (first = std::find(first, needed_.end(), true)) != needed_.end();) {
      const auto end = std::find(first, needed_.end(), false);
      SK_RETURN_IF_ERROR(visit(first - needed_.begin(), end - first));
      first = end;
    }
    return absl::OkStatus();
  }

 private:
  std::vector<bool> needed_;
};

// Reads one file, one window at a time. A window is a range of the file that fits a lane's buffer.
// An element belongs to the window in which it starts.
class FileReader {
 public:
  FileReader(BlobStore& blobs, const std::string& id, const StoredFile& file,
             std::vector<BoxRead> reads, uint64_t window_bytes)
      : blobs_(blobs),
        id_(id),
        stored_(file),
        reads_(std::move(reads)),
        window_bytes_(window_bytes) {}

  absl::Status Plan() {
    const uint64_t data_bytes = DataBytes(*stored_.record);
    for (uint32_t i = 0; i < reads_.size(); ++i) {
      const BoxRead& read = reads_[i];
      const uint64_t bytes = Volume(read.stored_sizes) * ElementBytes(read.stored_dtype);
      if (read.start > data_bytes || bytes > data_bytes - read.start) {
        return Damaged(Quoted(*read.name), " lies outside ", Printable(stored_.path));
      }
      const auto [begin, end] = Span(read);
      const uint64_t last = end - ElementBytes(read.stored_dtype);
      for (uint64_t w = begin / window_bytes_; w <= last / window_bytes_; ++w)
        visits_.push_back({w, i});
    }
    std::sort(visits_.begin(), visits_.end());
    return absl::OkStatus();
  }

  // The number of a window, and the index of a read that needs it.
  using Visit = std::pair<uint64_t, uint32_t>;

  // Returns the visits to the next window, or an empty span after the last window.
  absl::Span<const Visit> NextWindow() {
    const size_t first = next_visit_;
    while (next_visit_ < visits_.size() && visits_[next_visit_].first == visits_[first].first)
      ++next_visit_;
    return absl::MakeSpan(visits_).subspan(first, next_visit_ - first);
  }

  // Returns the number of bytes that it read.
  absl::StatusOr<uint64_t> ReadWindow(absl::Span<const Visit> visits, Lane& lane,
                                      Progress& progress) {
    const uint64_t window_start = visits[0].first * window_bytes_;
    std::vector<Move> moves;
    BlockSet blocks(window_bytes_);
    Caching caching = Caching::kBypass;
    for (const auto& [window, i] : visits) {
      const BoxRead& read = reads_[i];
      AddMoves(read, window_start, lane.buffer(), moves);
      // If this rank skips bytes between its own, other ranks want them, so they are worth caching.
      // With only two such ranks, reading the bytes twice costs less than filling the page cache.
      const auto [begin, end] = Span(read);
      const bool sparse =
          end - begin > 2 * uint64_t(Volume(read.part.sizes) * ElementBytes(read.stored_dtype));
      if (read.shared || sparse) caching = Caching::kKeep;
    }
    for (const Move& move : moves) blocks.Add(move.from.data - lane.buffer(), move.from);
    blocks.CloseGaps(blobs_.traits().bytes_worth_a_request);

    uint64_t bytes_read = 0;
    SK_RETURN_IF_ERROR(blocks.ForEachRun([&](uint64_t first, uint64_t count) {
      const auto name = [&](uint64_t begin, uint64_t end) {
        return NamesWithin(visits, begin, end);
      };
      const uint64_t block = window_start / kBlockBytes + first;
      char* out = lane.buffer() + first * kBlockBytes;
      const absl::StatusOr<uint64_t> bytes = ReadBlocks(block, count, out, caching, name);
      bytes_read += bytes.value_or(0);
      return bytes.status();
    }));

    for (const auto& [read, to, from] : moves) {
      SK_ASSIGN_OR_RETURN(const uint64_t overflows,
                          lane.Place(to, read->target_dtype, from, read->stored_dtype));
      if (overflows > 0) *read->overflows += overflows;
      progress.done_bytes += Volume(from.sizes) * from.element_bytes;
    }
    return bytes_read;
  }

 private:
  struct Move {
    const BoxRead* read;
    View to;
    View from;
  };

  absl::StatusOr<const CheckedFile*> Open() {
    std::call_once(open_once_, [&] {
      file_ = CheckedFile::Open(blobs_, stored_.path, id_, *stored_.record, stored_.patience);
    });
    SK_RETURN_IF_ERROR(file_.status());
    return file_->get();
  }

  absl::StatusOr<uint64_t> ReadBlocks(uint64_t first, uint64_t count, char* out, Caching caching,
                                      CheckedFile::Namer name) {
    if (stored_.source != nullptr)
      return stored_.source->ReadBlocks([this] { return Open(); }, first, count, out, caching,
                                        name);
    SK_ASSIGN_OR_RETURN(const CheckedFile* file, Open());
    return file->ReadBlocks(first, count, out, caching, name);
  }

  uint64_t PositionOf(const BoxRead& read) const {
    return CheckedFile::DataPosition(*stored_.record) + read.start;
  }

  // Returns the position of the part's first byte and the position just past its last byte.
  std::pair<uint64_t, uint64_t> Span(const BoxRead& read) const {
    View part = View::Dense(nullptr, read.stored_sizes, ElementBytes(read.stored_dtype));
    part.sizes = read.part.sizes;
    const uint64_t begin = PositionOf(read) + Dot(read.part.offsets, part.strides);
    return {begin, begin + Extent(part)};
  }

  void AddMoves(const BoxRead& read, uint64_t window_start, char* buffer,
                std::vector<Move>& moves) const {
    const int64_t element_bytes = ElementBytes(read.stored_dtype);
    // This offset is negative if the stored box began in an earlier window.
    const auto corner = static_cast<int64_t>(PositionOf(read) - window_start);
    const auto elements_before = [&](int64_t offset) {
      return std::clamp<int64_t>((offset - corner + element_bytes - 1) / element_bytes, 0,
                                 Volume(read.stored_sizes));
    };
    const Dims strides = RowMajorStrides(read.stored_sizes, element_bytes);
    SplitRange(read.stored_sizes, elements_before(0),
               elements_before(static_cast<int64_t>(window_bytes_)),
               [&](const Box& present, int64_t) {
                 const std::optional<Box> box = Intersect(present, read.part);
                 if (!box) return;
                 char* data = buffer + (corner + Dot(box->offsets, strides));
                 moves.push_back({&read, read.target.Slice(RelativeTo(*box, read.part)),
                                  View{data, box->sizes, strides, element_bytes}});
               });
  }

  std::string NamesWithin(absl::Span<const Visit> visits, uint64_t begin, uint64_t end) const {
    std::vector<std::string> names;
    for (const auto& [window, i] : visits) {
      const auto [first, last] = Span(reads_[i]);
      if (first < end && begin < last) names.push_back(*reads_[i].name);
    }
    return ListNames(std::move(names));
  }

  BlobStore& blobs_;
  const std::string& id_;
  const StoredFile& stored_;
  const std::vector<BoxRead> reads_;
  const uint64_t window_bytes_;
  std::vector<Visit> visits_;
  size_t next_visit_ = 0;
  std::once_flag open_once_;
  absl::StatusOr<std::unique_ptr<CheckedFile>> file_;
};

}  // namespace

std::string ListNames(std::vector<std::string> names) {
  constexpr size_t kShown = 16;
  names.erase(std::unique(names.begin(), names.end()), names.end());
  const size_t count = names.size();
  names.resize(std::min(count, kShown));
  for (std::string& name : names) name = Quoted(name);
  return absl::StrCat(absl::StrJoin(names, ", "),
                      count > kShown ? absl::StrCat(" and ", count - kShown, " more") : "");
}

absl::StatusOr<uint64_t> ReadBoxes(Pipeline& pipeline, BlobStore& blobs, const std::string& id,
                                   const std::vector<StoredFile>& files,
                                   absl::FunctionRef<std::vector<BoxRead>(size_t)> reads_of,
                                   Progress& progress, size_t first_file) {
  std::atomic<uint64_t> bytes_read = 0;
  size_t next_file = 0;
  // The reader is shared with its tasks, so the file is closed after the last of them.
  std::shared_ptr<FileReader> reader;
  const auto next_task = [&]() -> Pipeline::Task {
    absl::Span<const FileReader::Visit> visits;
    while (!reader || (visits = reader->NextWindow()).empty()) {
      if (next_file == files.size()) return nullptr;
      const size_t file = (first_file + next_file++) % files.size();
      reader = std::make_shared<FileReader>(
          blobs, id, files[file], reads_of(file),
          files[file].is_in_memory ? std::min(kCachedWindowBytes, pipeline.chunk_bytes())
                                   : pipeline.chunk_bytes());
      if (absl::Status status = reader->Plan(); !status.ok()) {
        reader.reset();
        return [status](Lane&) { return status; };
      }
    }
    return [&progress, &bytes_read, reader, visits](Lane& lane) {
      const absl::StatusOr<uint64_t> bytes = reader->ReadWindow(visits, lane, progress);
      bytes_read += bytes.value_or(0);
      return bytes.status();
    };
  };
  const bool is_in_memory =
      std::all_of(files.begin(), files.end(), std::mem_fn(&StoredFile::is_in_memory));
  SK_RETURN_IF_ERROR(
      pipeline.Run(progress, next_task,
                   is_in_memory ? Pipeline::Threads::kOneForEachCore : Pipeline::Threads::kAll));
  return bytes_read.load();
}

}  // namespace shardkeep
