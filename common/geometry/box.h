// Arithmetic on boxes and shapes.
#ifndef SHARDKEEP_COMMON_GEOMETRY_BOX_H_
#define SHARDKEEP_COMMON_GEOMETRY_BOX_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkeep/box.h"

namespace shardkeep {

// Returns InvalidArgument if `shape` has a negative size, and ResourceExhausted if it exceeds the
// limit on dimensions or on bytes.
absl::Status CheckShape(const Dims& shape, int64_t element_bytes);

// Returns InvalidArgument unless `box` has as many dimensions as `shape` and lies inside it. The
// box may hold any numbers; the check cannot overflow.
absl::Status CheckInBounds(const Box& box, const Dims& shape);

// The functions below require boxes that are in bounds of the same shape.
std::optional<Box> Intersect(const Box& a, const Box& b);

// Returns `box` with its offsets counted from the corner of `frame`.
Box RelativeTo(Box box, const Box& frame);

// Returns the distance in bytes between neighbouring elements in each dimension of a dense
// row-major array.
Dims RowMajorStrides(const Dims& sizes, int64_t element_bytes);

// Returns the sum of `offsets[d] * strides[d]` over all dimensions.
int64_t Dot(const Dims& offsets, const Dims& strides);

// Covers the elements [begin, end) of a row-major array with the fewest boxes, which is at most two
// for each dimension. Calls `visit` for each box in order, with the flat index of the box's first
// element.
void SplitRange(const Dims& sizes, int64_t begin, int64_t end,
                absl::FunctionRef<void(const Box&, int64_t)> visit);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_GEOMETRY_BOX_H_
