#include "client/load/value_reader.h"

#include "client/state/value_codec.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/little_endian.h"

namespace shardkeep {

absl::StatusOr<uint64_t> ReadValues(Pipeline& pipeline, BlobStore& blobs, const std::string& id,
                                    const std::vector<StoredFile>& files,
                                    const std::vector<ValueRead>& values, Progress& progress) {
  // What to read next for each value: an offset among its file's values, and room for the bytes.
  struct Range {
    uint64_t offset;
    std::string bytes;
  };
  std::vector<Range> ranges;
  std::vector<std::vector<size_t>> values_of_file(files.size());
  for (const ValueRead& value : values) {
    values_of_file[value.file].push_back(ranges.size());
    ranges.push_back({value.position * sizeof(uint64_t), std::string(2 * sizeof(uint64_t), '\0')});
  }
  const auto read_ranges = [&] {
    for (const Range& range : ranges) progress.total_bytes += range.bytes.size();
    const auto reads_of = [&](size_t file) {
      std::vector<BoxRead> reads;
      for (size_t v : values_of_file[file]) {
        const Dims sizes = {std::ssize(ranges[v].bytes)};
        reads.push_back({values[v].name, files[file].record->tensor_bytes() + ranges[v].offset,
                         sizes, DType::kUInt8, Box::Whole(sizes),
                         View::Dense(ranges[v].bytes.data(), sizes, 1), DType::kUInt8,
                         /*shared=*/true});
      }
      return reads;
    };
    return ReadBoxes(pipeline, blobs, id, files, reads_of, progress);
  };

  SK_ASSIGN_OR_RETURN(const uint64_t index_bytes, read_ranges());
  for (size_t v = 0; v < values.size(); ++v) {
    const auto begin = ReadLittle<uint64_t>(ranges[v].bytes.data());
    const auto end = ReadLittle<uint64_t>(ranges[v].bytes.data() + sizeof begin);
    const StoredFile& file = files[values[v].file];
    if (begin >= end || end > file.record->value_bytes() || end - begin > kMaxValueBytes) {
      return Damaged(Printable(file.path), " has a malformed offset for ", Quoted(*values[v].name));
    }
    ranges[v] = {begin, std::string(end - begin, '\0')};
  }
  SK_ASSIGN_OR_RETURN(const uint64_t value_bytes, read_ranges());

  for (size_t v = 0; v < values.size(); ++v) {
    absl::StatusOr<State> value = DecodeValue(std::exchange(ranges[v].bytes, {}));
    if (!value.ok()) return Annotate(value.status(), Quoted(*values[v].name));
    value->set_per_rank(values[v].target->per_rank());
    *values[v].target = *std::move(value);
  }
  return index_bytes + value_bytes;
}

}  // namespace shardkeep
