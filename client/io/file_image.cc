#include "client/io/file_image.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "common/base/status.h"
#include "common/format/checksum.h"
#include "common/format/little_endian.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

// The sample has this many bytes from the middle of each of this many tensors and values.
constexpr uint64_t kSampledBytes = 256;
constexpr size_t kSampledViews = 128;

SafetensorsEntry ByteEntry(absl::string_view name, uint64_t size) {
  return {std::string(name), DType::kUInt8, Box::Whole({static_cast<int64_t>(size)})};
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileImage>> FileImage::Create(uint32_t rank, uint32_t index,
                                                             FileContents contents) {
  std::unique_ptr<FileImage> image(new FileImage);
  v1::ShardFile& record = image->record_;
  for (View& view : contents.views) image->Append(std::move(view));
  for (const SafetensorsEntry& entry : contents.entries) {
    image->dtypes_.push_back(entry.dtype);
    image->keys_.push_back(
        absl::HashOf(entry.name, entry.dtype, entry.box.offsets, entry.box.sizes));
  }
  record.set_rank(rank);
  record.set_index(index);
  record.set_tensor_bytes(image->StartOf(image->views_.size()));
  if (!contents.values.empty()) {
    image->AppendValues(contents.values);
    record.set_value_bytes(image->ends_.back() - record.tensor_bytes());
    contents.entries.push_back(ByteEntry(kValuesEntry, record.value_bytes()));
  }
  contents.entries.push_back(ByteEntry(kBlockTableEntry, BlockTableBytes(DataBytes(record))));
  SK_ASSIGN_OR_RETURN(image->header_,
                      EncodeSafetensorsHeader(contents.entries, SafetensorsUse::kShards));
  record.set_header_bytes(image->header_.size());
  return image;
}

void FileImage::Append(View view) {
  on_device_ |= view.device != nullptr;
  ends_.push_back(StartOf(views_.size()) + Volume(view.sizes) * view.element_bytes);
  views_.push_back(std::move(view));
}

void FileImage::AppendValues(const std::vector<absl::string_view>& values) {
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

size_t FileImage::ViewAt(uint64_t offset) const {
  return std::upper_bound(ends_.begin(), ends_.end(), offset) - ends_.begin();
}

absl::Status FileImage::Fetch(Lane& lane, char* out, uint64_t begin, uint64_t size) const {
  absl::Status status;
  const uint64_t end = begin + size;
  size_t i = ViewAt(begin);
  for (uint64_t at = begin; at < end; at = ends_[i++]) {
    const View& view = views_[i];
    const uint64_t start = StartOf(i);
    const auto element = [&](uint64_t byte) {
      return static_cast<int64_t>(byte - start) / view.element_bytes;
    };
    SplitRange(view.sizes, element(at), element(std::min(end, ends_[i])),
               [&](const Box& box, int64_t first) {
                 char* to = out + (start + first * view.element_bytes - begin);
                 status.Update(lane.Fetch(to, view.Slice(box)));
               });
  }
  return status;
}

const char* FileImage::Find(uint64_t begin, uint64_t size) const {
  const size_t i = ViewAt(begin);
  const View& view = views_[i];
  if (view.device != nullptr || begin + size > ends_[i] ||
      !PlanCopy(View::Dense(nullptr, view.sizes, view.element_bytes), view).axes.empty()) {
    return nullptr;
  }
  return view.data + (begin - StartOf(i));
}

void FileImage::ForEachTensorIn(
    absl::string_view bytes, uint64_t begin,
    absl::FunctionRef<void(size_t, uint64_t, absl::string_view)> visit) const {
  for (size_t i = ViewAt(begin); !bytes.empty() && i < dtypes_.size(); begin = ends_[i++]) {
    const absl::string_view part = bytes.substr(0, ends_[i] - begin);
    bytes.remove_prefix(part.size());
    visit(i, begin, part);
  }
}

absl::StatusOr<uint64_t> FileImage::Sample(Lane& lane) const {
  const size_t count = std::min(views_.size(), kSampledViews);
  absl::Status status;
  std::fill_n(lane.buffer(), count * kSampledBytes, 0);
  for (size_t n = 0; n < count; ++n) {
    // The last view is among them, because the values there nearly always change.
    const size_t i = (n + 1) * views_.size() / count - 1;
    const uint64_t bytes = ends_[i] - StartOf(i);
    const uint64_t skipped = bytes / 2 / kSampledBytes * kSampledBytes;
    status.Update(Fetch(lane, lane.buffer() + n * kSampledBytes, StartOf(i) + skipped,
                        std::min(kSampledBytes, bytes - skipped)));
  }
  status.Update(lane.Wait());
  SK_RETURN_IF_ERROR(status);
  return (Hash64({lane.buffer(), count * kSampledBytes}) ^ Hash64(header_)) | 1;
}

}  // namespace shardkeep
