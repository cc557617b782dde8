// Arithmetic on boxes and shapes.
#ifndef SHARDKEEP_COMMON_GEOMETRY_BOX_H_
#define SHARDKEEP_COMMON_GEOMETRY_BOX_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkeep/box.h"

namespace shardkeep {

// Refuses negative sizes, too many dimensions, and more bytes than the limit.
absl::Status CheckShape(const Dims& shape, int64_t element_bytes);

// InvalidArgument unless `box` has the dimensions of `shape` and lies inside it. Takes any numbers.
absl::Status CheckInBounds(const Box& box, const Dims& shape);

// The following take boxes that are in bounds of one shape.
std::optional<Box> Intersect(const Box& a, const Box& b);

// `box` with its offsets counted from the corner of `frame`.
Box RelativeTo(Box box, const Box& frame);

// The distance in bytes between neighbours in each dimension of a dense row-major array.
Dims RowMajorStrides(const Dims& sizes, int64_t element_bytes);

// The sum of `offsets[d] * strides[d]`.
int64_t Dot(const Dims& offsets, const Dims& strides);

// Covers the elements `begin` to `end` of a row-major array with the fewest boxes, in order: at
// most two for each dimension. `visit` gets each box and the number of its first element.
void SplitRange(const Dims& sizes, int64_t begin, int64_t end,
                absl::FunctionRef<void(const Box&, int64_t)> visit);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_GEOMETRY_BOX_H_
