#include "common/format/file_map.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/format/boxes.h"
#include "common/format/leaf.h"

namespace shardkeep {
namespace {

constexpr uint32_t kNoFile = UINT32_MAX;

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
    map.positions.push_back(entry.same_as() == 0 ? map.entry_counts[entry.group()]++ : 0);
  }
  for (int e = 0; e < structure.entries_size(); ++e) {
    const uint32_t same_as = structure.entries(e).same_as();
    if (same_as != 0) map.positions[e] = map.positions[same_as - 1];
  }
  size_t boxes = 0;
  for (const v1::Group& group : structure.groups()) {
    boxes += structure.layouts(static_cast<int>(group.layout())).ranks_size();
  }
  SK_RETURN_IF_ERROR(CheckLimit(boxes, kMaxBoxes, "boxes"));

  std::vector<uint32_t> counts(structure.world_size());
  std::vector<std::vector<uint32_t>> indexes;
  for (const v1::Layout& layout : structure.layouts())
    indexes.push_back(FileIndexes(layout, counts));
  // For each rank and each index, the file's place in `map.files`, or kNoFile.
  std::vector<absl::InlinedVector<uint32_t, 2>> files_of(structure.world_size());
  const auto file_of = [&](const v1::Group& group, int box) -> uint32_t& {
    const uint32_t index =
        FileIndex(indexes[group.layout()][box], structure.file_sets(), group.file_set());
    auto& files = files_of[structure.layouts(static_cast<int>(group.layout())).ranks(box)];
    if (index >= files.size()) files.resize(index + 1, kNoFile);
    return files[index];
  };
  for (const v1::Group& group : structure.groups()) {
    for (int box = 0; box < std::ssize(indexes[group.layout()]); ++box) file_of(group, box) = 0;
  }
  for (uint32_t rank = 0; rank < structure.world_size(); ++rank) {
    for (uint32_t index = 0; index < files_of[rank].size(); ++index) {
      if (files_of[rank][index] == kNoFile) continue;
      files_of[rank][index] = map.files.size();
      map.files.push_back({rank, index});
    }
  }

  for (int g = 0; g < structure.groups_size(); ++g) {
    const v1::Group& group = structure.groups(g);
    const v1::Layout& layout = structure.layouts(static_cast<int>(group.layout()));
    const uint64_t element_bytes = LeafElementBytes(group.dtype());
    std::vector<FileMap::Place>& places = map.places.emplace_back();
    for (int box = 0; box < layout.ranks_size(); ++box) {
      const uint32_t f = file_of(group, box);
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
