// Chooses one writer for each box that several ranks hold.
#ifndef SHARDKEEP_COMMON_PLAN_DEDUP_H_
#define SHARDKEEP_COMMON_PLAN_DEDUP_H_

#include <vector>

#include "common/plan/ownership.h"

namespace shardkeep {

// A value, or a tensor of at most this size, always goes to its lowest holders. The small parts of
// one object, such as a data loader's position and seed, then come from one rank.
inline constexpr int64_t kSmallTensorBytes = 64 << 10;
bool IsSmall(const Ownership& ownership);

// Choosing box by box could give every tensor a layout of its own, and the manifest a size in
// tensors x ranks. So a family gets one choice of holders, made box by box for its first tensor,
// and each later tensor takes the best *rotation* of it: every box moves on by as many holders.
struct Writers {
  // By family, then by box: an index into the box's holders.
  std::vector<std::vector<uint32_t>> first_choice;
  // By leaf.
  std::vector<uint32_t> rotation;
  // By rank. Empty if nothing was balanced.
  std::vector<double> bytes;

  uint32_t WriterOf(const Ownership& ownership, uint32_t family, size_t box, uint32_t turn) const {
    const absl::Span<const uint32_t> holders = ownership.HoldersOf(box);
    return holders[(first_choice[family][box] + turn) % holders.size()];
  }
};

// Balances bytes, largest first, unless `to_lowest_rank`. Where whole boxes cannot be balanced, it
// cuts the largest in `ownerships` into pieces. Deterministic.
absl::StatusOr<Writers> ChooseWriters(const MergedTree& tree, std::vector<Ownership>& ownerships,
                                      uint32_t world_size, bool to_lowest_rank,
                                      const ChargeMemory& charge);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_DEDUP_H_
