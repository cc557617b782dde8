// The offset rule: where in which file each stored box lies.
#ifndef SHARDKEEP_COMMON_FORMAT_FILE_MAP_H_
#define SHARDKEEP_COMMON_FORMAT_FILE_MAP_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// A rank's n-th box of a layout goes into its n-th file. A file holds the groups in order, and
// within a group the entries in order, with no gaps. Values are counted instead of measured.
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
    // Where the group's first entry is: in bytes for a tensor, in values for a value.
    uint64_t start = 0;
  };

  // Sorted by rank, then by index.
  std::vector<File> files;
  // By group, then by box of its layout.
  std::vector<std::vector<Place>> places;
  // By entry: how many entries of its group precede it.
  std::vector<uint32_t> positions;
  // By group: how many entries it has.
  std::vector<uint32_t> entry_counts;
};

// The indexes, types and boxes of `structure` must have been checked. Fails only past a limit.
absl::StatusOr<FileMap> MapFiles(const v1::Structure& structure);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_FILE_MAP_H_
