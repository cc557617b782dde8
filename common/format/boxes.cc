#include "common/format/boxes.h"

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

Box BoxAt(const BoxNumbers& boxes, size_t dims, size_t index) {
  const int64_t* offsets = boxes.offsets.data() + index * dims;
  const int64_t* sizes = boxes.sizes.data() + index * dims;
  return {Dims(offsets, offsets + dims), Dims(sizes, sizes + dims)};
}

}  // namespace

void AppendBox(const Box& box, v1::Boxes& boxes) {
  boxes.set_count(boxes.count() + 1);
  boxes.mutable_offsets()->Add(box.offsets.begin(), box.offsets.end());
  boxes.mutable_sizes()->Add(box.sizes.begin(), box.sizes.end());
}

Box BoxOf(const v1::Layout& layout, int box) {
  return BoxAt(NumbersOf(layout.boxes()), layout.shape_size(), box);
}

absl::StatusOr<std::vector<Box>> DecodeBoxes(const BoxNumbers& boxes, const Dims& shape) {
  const size_t dims = shape.size();
  SK_RETURN_IF_ERROR(CheckLimit(boxes.count, dims == 0 ? kMaxWorldSize : kMaxBoxes, "boxes"));
  if (boxes.offsets.size() != boxes.count * dims || boxes.sizes.size() != boxes.offsets.size()) {
    return Invalid("its boxes do not have the dimensions of the shape ", ToString(shape));
  }
  std::vector<Box> decoded;
  decoded.reserve(boxes.count);
  for (size_t i = 0; i < boxes.count; ++i) {
    Box box = BoxAt(boxes, dims, i);
    SK_RETURN_IF_ERROR(CheckInBounds(box, shape));
    if (Volume(box.sizes) == 0) return Invalid("the box ", ToString(box), " is empty");
    decoded.push_back(std::move(box));
  }
  return decoded;
}

}  // namespace shardkeep
