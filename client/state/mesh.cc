#include "shardkeep/mesh.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/geometry/box.h"

namespace shardkeep {

absl::StatusOr<Box> CutForMesh(const Dims& shape, const Dims& mesh,
                               const std::vector<Placement>& placements, int64_t rank) {
  SK_RETURN_IF_ERROR(CheckShape(shape, 1));
  SK_RETURN_IF_ERROR(Annotate(CheckShape(mesh, 1), "the mesh"));
  if (placements.size() != mesh.size()) {
    return Invalid("the mesh ", ToString(mesh), " needs one placement for each axis, not ",
                   placements.size());
  }
  if (rank < 0 || rank >= Volume(mesh)) {
    return Invalid("the rank ", rank, " is outside the mesh ", ToString(mesh));
  }
  const Dims steps = RowMajorStrides(mesh, 1);
  const auto dimensions = static_cast<int>(shape.size());
  Box box = Box::Whole(shape);
  for (size_t axis = 0; axis < mesh.size(); ++axis) {
    if (!placements[axis].dimension) continue;
    const int given = *placements[axis].dimension;
    if (given < -dimensions || given >= dimensions) {
      return Invalid("the shape ", ToString(shape), " has no dimension ", given, " to cut");
    }
    const int d = (given + dimensions) % dimensions;
    const int64_t piece = (box.sizes[d] + mesh[axis] - 1) / mesh[axis];
    const int64_t start = std::min(rank / steps[axis] % mesh[axis] * piece, box.sizes[d]);
    box.offsets[d] += start;
    box.sizes[d] = std::min(piece, box.sizes[d] - start);
  }
  return box;
}

}  // namespace shardkeep
