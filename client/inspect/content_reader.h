// Reads pairs of entries from two checkpoints through two buffers, and compares each pair.
#ifndef SHARDKEEP_CLIENT_INSPECT_CONTENT_READER_H_
#define SHARDKEEP_CLIENT_INSPECT_CONTENT_READER_H_

#include <array>
#include <vector>

#include "client/device/host_buffer.h"
#include "client/load/local_load.h"
#include "shardkeep/compare.h"

namespace shardkeep {

// Two values, or two tensors with the same shape and comparable dtypes.
struct EntryPair {
  std::array<const Entry*, 2> entries;
  // The outcome of the comparison is added to this result.
  ContentComparison* result;
};

class ContentReader {
 public:
  ContentReader(LocalLoader& a, LocalLoader& b) : loaders_{&a, &b} {}

  // Compares each pair. For a per-rank entry, it reads the part that `rank` saved.
  absl::Status ComparePairs(std::vector<EntryPair> pairs, int rank);

  uint64_t bytes_read() const { return bytes_read_; }

 private:
  // A pair of values, or the elements `begin` to `end` of a pair of tensors.
  struct Slice {
    const EntryPair* pair;
    int64_t begin;
    int64_t end;
    // The byte offset at which the elements start in both buffers.
    int64_t offset;
  };

  absl::Status CompareWindow(const std::vector<Slice>& slices, int rank);

  std::array<LocalLoader*, 2> loaders_;
  std::array<HostBuffer, 2> buffers_;
  uint64_t bytes_read_ = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_CONTENT_READER_H_
