#include "common/format/file_map.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/format/boxes.h"
#include "common/format/leaf.h"

namespace shardkeep {
namespace {

// Returns, for each box of `layout`, the number of earlier boxes that its rank has. `counts` is
// scratch space with one element for each rank, and is all zeros before and after the call.
std::vector<uint32_t> FileIndexes(const v1::Layout& layout, std::vector<uint32_t>& counts) {
  std::vector<uint32_t> indexes;
  indexes.reserve(layout.ranks_size());
  for (uint32_t rank : layout.ranks()) indexes.push_back(counts[rank]++);
  for (uint32_t rank : layout.ranks()) counts[rank] = 0;
  return indexes;
}

}  // namespace

absl::StatusOr<FileMap> MapFiles(const v1::Structure& structure) {
  FileMap map;
  map.entry_counts.resize(structure.groups_size());
  for (const v1::Entry& entry : structure.entries()) {
    map.positions.push_back(map.entry_counts[entry.group()]++);
  }
  size_t boxes = 0;
  for (const v1::Group& group : structure.groups()) {
    boxes += structure.layouts(static_cast<int>(group.layout())).ranks_size();
  }
  SK_RETURN_IF_ERROR(CheckLimit(boxes, kMaxBoxes, "boxes"));

  std::vector<uint32_t> counts(structure.world_size());
  std::vector<uint32_t> file_counts(structure.world_size());
  std::vector<std::vector<uint32_t>> indexes;
  for (const v1::Layout& layout : structure.layouts()) {
    indexes.push_back(FileIndexes(layout, counts));
    for (int box = 0; box < layout.ranks_size(); ++box) {
      uint32_t& count = file_counts[layout.ranks(box)];
      count = std::max(count, indexes.back()[box] + 1);
    }
  }
  std::vector<uint32_t> first_files;
  for (uint32_t rank = 0; rank < structure.world_size(); ++rank) {
    first_files.push_back(map.files.size());
    for (uint32_t index = 0; index < file_counts[rank]; ++index) map.files.push_back({rank, index});
  }

  for (int g = 0; g < structure.groups_size(); ++g) {
    const v1::Group& group = structure.groups(g);
    const v1::Layout& layout = structure.layouts(static_cast<int>(group.layout()));
    const uint64_t element_bytes = LeafElementBytes(group.dtype());
    std::vector<FileMap::Place>& places = map.places.emplace_back();
    for (int box = 0; box < layout.ranks_size(); ++box) {
      const uint32_t f = first_files[layout.ranks(box)] + indexes[group.layout()][box];
      const bool tensor = group.kind() == v1::LEAF_KIND_TENSOR;
      uint64_t& end = tensor ? map.files[f].tensor_bytes : map.files[f].value_count;
      const uint64_t each = tensor ? Volume(BoxOf(layout, box).sizes) * element_bytes : 1;
      if (map.entry_counts[g] > (kMaxTensorBytes - end) / each) {
        return absl::ResourceExhaustedError(
            absl::StrCat("a file would exceed the limit of ", kMaxTensorBytes, " bytes"));
      }
      places.push_back({f, end});
      end += each * map.entry_counts[g];
    }
  }
  return map;
}

}  // namespace shardkeep
