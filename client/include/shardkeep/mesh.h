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
  // Every rank along the axis holds the same.
  static Placement Replicate() { return {}; }
  // The ranks along the axis split `dimension`. -1 is the last.
  static Placement Cut(int dimension) { return {dimension}; }

  std::optional<int> dimension;
};

// The box of `shape` that `rank` holds. `mesh` gives the length of each axis, and its ranks are
// numbered in row-major order. Placements, one for each axis, apply from left to right; each cut
// makes pieces of ceil(n / length), so 5 over 4 gives 2, 2, 1 and an empty box.
// InvalidArgument if the arguments do not fit together.
absl::StatusOr<Box> CutForMesh(const Dims& shape, const Dims& mesh,
                               const std::vector<Placement>& placements, int64_t rank);

}  // namespace shardkeep

#endif  // SHARDKEEP_MESH_H_
