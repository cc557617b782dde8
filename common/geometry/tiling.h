// Proves that boxes cover a shape exactly once.
#ifndef SHARDKEEP_COMMON_GEOMETRY_TILING_H_
#define SHARDKEEP_COMMON_GEOMETRY_TILING_H_

#include <optional>

#include "common/geometry/box_index.h"

namespace shardkeep {

struct Tiling {
  // The indexes of two boxes that share an element, lower index first. Unset if no boxes overlap.
  std::optional<BoxIndex::Pair> overlap;
  // A region that no box covers, if there is one. A gap is looked for only when there is no
  // overlap.
  std::optional<Box> gap;
  // How many pairs of boxes were compared, as a measure of the work done.
  int64_t comparisons = 0;

  bool exact() const { return !overlap && !gap; }
};

// Checks whether the boxes of `index` cover `shape` exactly once. The boxes must be in bounds of
// `shape`. They then tile it if they are disjoint and their volumes add up to the shape's volume.
Tiling CheckTiling(const BoxIndex& index, const Dims& shape);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_GEOMETRY_TILING_H_
