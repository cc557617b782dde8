#include "client/inspect/content_reader.h"

#include <algorithm>
#include <tuple>

#include "client/inspect/compare_numbers.h"
#include "client/inspect/compare_values.h"
#include "client/load/window_target.h"
#include "common/base/status.h"

namespace shardkeep {
namespace {

constexpr int64_t kCompareWindowBytes = 64 << 20;
// This limit bounds the size of one load's plan and the number of values in memory.
constexpr size_t kSlicesPerWindow = 1 << 16;

}  // namespace

absl::Status ContentReader::ComparePairs(std::vector<EntryPair> pairs, int rank) {
  // Entries with the same layout and dtype are neighbours in the files, in the order of the tree.
  // Sorting them that way lets small boxes that share a block be read in one window.
  const auto file_order = [](const EntryPair& pair) {
    const Entry* entry = pair.entries[0];
    return std::tuple(entry->kind, entry->layout, entry->dtype, entry);
  };
  std::sort(pairs.begin(), pairs.end(),
            [&](const EntryPair& x, const EntryPair& y) { return file_order(x) < file_order(y); });

  std::vector<Slice> slices;
  int64_t used_bytes = 0;
  for (const EntryPair& pair : pairs) {
    const auto [a, b] = pair.entries;
    const int64_t width = std::max(ElementBytes(a->dtype), ElementBytes(b->dtype));
    const int64_t count = Volume(a->shape);
    if (count == 0) CompareNumbers(a->dtype, nullptr, b->dtype, nullptr, 0, *pair.result);
    for (int64_t begin = 0; begin < count;) {
      int64_t offset = (used_bytes + width - 1) / width * width;
      if (offset == kCompareWindowBytes || slices.size() == kSlicesPerWindow) {
        SK_RETURN_IF_ERROR(CompareWindow(std::exchange(slices, {}), rank));
        offset = 0;
      }
      const int64_t end = std::min(count, begin + (kCompareWindowBytes - offset) / width);
      slices.push_back({&pair, begin, end, offset});
      used_bytes = offset + (end - begin) * width;
      begin = end;
    }
  }
  return slices.empty() ? absl::OkStatus() : CompareWindow(slices, rank);
}

absl::Status ContentReader::CompareWindow(const std::vector<Slice>& slices, int rank) {
  std::array<State, 2> targets;
  for (size_t side = 0; side < 2; ++side) {
    SK_RETURN_IF_ERROR(buffers_[side].Reserve(kCompareWindowBytes, nullptr));
    for (const Slice& slice : slices) {
      const Entry& entry = *slice.pair->entries[side];
      if (entry.kind == Entry::Kind::kValue) {
        NodeFor(targets[side], entry);
      } else {
        AddElements(targets[side], entry, entry.dtype, slice.begin, slice.end,
                    buffers_[side].data() + slice.offset);
      }
    }
    SK_ASSIGN_OR_RETURN(const LoadReport report, loaders_[side]->Load(targets[side], {}, rank));
    bytes_read_ += report.bytes_read;
  }
  for (const Slice& slice : slices) {
    const auto [a, b] = slice.pair->entries;
    if (a->kind == Entry::Kind::kValue) {
      CompareValues(NodeFor(targets[0], *a), NodeFor(targets[1], *b), *slice.pair->result);
    } else {
      CompareNumbers(a->dtype, buffers_[0].data() + slice.offset, b->dtype,
                     buffers_[1].data() + slice.offset, slice.end - slice.begin,
                     *slice.pair->result);
    }
  }
  return absl::OkStatus();
}

}  // namespace shardkeep
