// Chooses one writer for each box that several ranks hold.
#ifndef SHARDKEEP_COMMON_PLAN_DEDUP_H_
#define SHARDKEEP_COMMON_PLAN_DEDUP_H_

#include <vector>

#include "common/plan/ownership.h"

namespace shardkeep {

// A value, or a tensor of at most this size, is always written by its lowest holders. The small
// parts of one object, such as a data loader's position and seed, then come from one rank.
inline constexpr int64_t kSmallTensorBytes = 64 << 10;
bool IsSmall(const Ownership& ownership);

// The writer of every box. Choosing box by box could give every tensor a layout of its own, and the
// manifest would grow with tensors x ranks. So the writers are chosen box by box only for the first
// tensor of a family (see MergedTree::Family). Each later tensor takes the best *rotation* of that
// choice, in which every box moves the same number of places along its list of holders.
struct Writers {
  // The choice for each family's first tensor. `first_choice[family][box]` is an index into the
  // box's holders.
  std::vector<std::vector<uint32_t>> first_choice;
  // The rotation of each leaf, indexed like MergedTree::leaves.
  std::vector<uint32_t> rotation;
  // The bytes that each rank writes, indexed by rank. Empty if the bytes were not balanced.
  std::vector<double> bytes;

  uint32_t WriterOf(const Ownership& ownership, uint32_t family, size_t box, uint32_t turn) const {
    const absl::Span<const uint32_t> holders = ownership.HoldersOf(box);
    return holders[(first_choice[family][box] + turn) % holders.size()];
  }
};

// Chooses the writers so that the ranks write about the same number of bytes, placing the largest
// boxes first. If whole boxes cannot be balanced, it cuts the largest boxes in `ownerships` into
// pieces. With `to_lowest_rank`, each box goes to its lowest holder instead. The result is
// deterministic, and the only errors are those of `charge`.
absl::StatusOr<Writers> ChooseWriters(const MergedTree& tree, std::vector<Ownership>& ownerships,
                                      uint32_t world_size, bool to_lowest_rank,
                                      const ChargeMemory& charge);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_DEDUP_H_
