// Proves that boxes cover a shape exactly once.
#ifndef SHARDKEEP_COMMON_GEOMETRY_TILING_H_
#define SHARDKEEP_COMMON_GEOMETRY_TILING_H_

#include <optional>

#include "common/geometry/box_index.h"

namespace shardkeep {

struct Tiling {
  // The indexes of two boxes that share an element, lower first.
  std::optional<BoxIndex::Pair> overlap;
  // A region that no box touches. Sought only when there is no overlap.
  std::optional<Box> gap;
  // The work done, in pairs of boxes.
  int64_t comparisons = 0;

  bool exact() const { return !overlap && !gap; }
};

// Boxes that are in bounds, disjoint, and as large together as the shape, tile it.
// The boxes of `index` must be in bounds of `shape`.
Tiling CheckTiling(const BoxIndex& index, const Dims& shape);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_GEOMETRY_TILING_H_
