// The offset rule, which gives the file and the offset of each stored box.
#ifndef SHARDKEEP_COMMON_FORMAT_FILE_MAP_H_
#define SHARDKEEP_COMMON_FORMAT_FILE_MAP_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

inline constexpr uint32_t kSteadyFileSet = 1;

// Returns the index of the file that has a rank's n-th box of a group.
constexpr uint32_t FileIndex(uint32_t n, uint32_t file_sets, uint32_t file_set) {
  return n * (file_sets == 0 ? 1 : file_sets) + file_set;
}

constexpr bool IsSteadyFile(uint32_t index, uint32_t file_sets) {
  return file_sets > 1 && index % file_sets == kSteadyFileSet;
}

// FileIndex gives the file of each box. A file holds the groups in order,
// and within a group the entries in order, with no gaps. The position of a value (a leaf that is
// not a tensor) is a count of values and not of bytes.
struct FileMap {
  struct File {
    uint32_t rank = 0;
    uint32_t index = 0;
    uint64_t tensor_bytes = 0;
    uint64_t value_count = 0;
  };
  struct Place {
    // An index into `files`.
    uint32_t file = 0;
    // The position of the group's first entry: in bytes for tensors, and in values for values.
    uint64_t start = 0;
  };

  // The files, sorted by rank and then by index.
  std::vector<File> files;
  // The place of each box, indexed by group and then by the box's index in the group's layout.
  std::vector<std::vector<Place>> places;
  // For each entry, the number of entries of its group that precede it. A tied entry has the
  // position of the entry whose bytes it has, and is not counted.
  std::vector<uint32_t> positions;
  // For each group, the number of entries that it has.
  std::vector<uint32_t> entry_counts;
};

// Applies the offset rule. The indexes, types and boxes of `structure` must have been checked.
// Fails only if a limit is exceeded.
absl::StatusOr<FileMap> MapFiles(const v1::Structure& structure);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_FILE_MAP_H_
