// Cuts a tensor for a device mesh, as PyTorch's DTensor does.
#ifndef SHARDKEEP_MESH_H_
#define SHARDKEEP_MESH_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/box.h"

namespace shardkeep {

// What one axis of a mesh does to a tensor.
struct Placement {
  // Every rank along the axis holds the same data.
  static Placement Replicate() { return {}; }
  // The ranks along the axis split the tensor's `dimension`. -1 means the last dimension.
  static Placement Cut(int dimension) { return {dimension}; }

  std::optional<int> dimension;
};

// Returns the box of a tensor of `shape` that `rank` holds. `mesh` gives the length of each axis of
// the mesh, whose ranks are numbered in row-major order. `placements` has one item for each axis,
// and they apply from left to right. Each cut makes pieces of ceil(n / length) elements, so 5 rows
// over 4 ranks gives 2, 2, 1 and an empty box. Returns InvalidArgument if the arguments do not fit
// together.
absl::StatusOr<Box> CutForMesh(const Dims& shape, const Dims& mesh,
                               const std::vector<Placement>& placements, int64_t rank);

}  // namespace shardkeep

#endif  // SHARDKEEP_MESH_H_
