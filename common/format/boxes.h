// Converts boxes to and from their protobuf message.
#ifndef SHARDKEEP_COMMON_FORMAT_BOXES_H_
#define SHARDKEEP_COMMON_FORMAT_BOXES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkeep/box.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

inline Dims ToDims(const google::protobuf::RepeatedField<int64_t>& numbers) {
  return Dims(numbers.begin(), numbers.end());
}

// A view of the fields of a v1::Boxes, which need not be stored in such a message.
struct BoxNumbers {
  uint32_t count;
  absl::Span<const int64_t> offsets;
  absl::Span<const int64_t> sizes;
};
inline BoxNumbers NumbersOf(const v1::Boxes& boxes) {
  return {boxes.count(), boxes.offsets(), boxes.sizes()};
}

void AppendBox(const Box& box, v1::Boxes& boxes);

// Returns the box with the index `box`. The layout's boxes must have been checked.
Box BoxOf(const v1::Layout& layout, int box);

// Returns InvalidArgument unless every box has elements and lies within `shape`.
absl::StatusOr<std::vector<Box>> DecodeBoxes(const BoxNumbers& boxes, const Dims& shape);
inline absl::StatusOr<std::vector<Box>> DecodeBoxes(const v1::Boxes& boxes, const Dims& shape) {
  return DecodeBoxes(NumbersOf(boxes), shape);
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_BOXES_H_
