#include "client/device/view.h"

#include <algorithm>
#include <numeric>

#include "common/geometry/box.h"

namespace shardkeep {
namespace {

// Returns the dimensions sorted by ascending stride. If two strides are equal, the later dimension
// comes first.
Dims InnermostFirst(const View& view) {
  Dims order(view.sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair(view.strides[a], b) < std::pair(view.strides[b], a);
  });
  return order;
}

}  // namespace

View View::Dense(char* data, const Dims& sizes, int64_t element_bytes) {
  return {data, sizes, RowMajorStrides(sizes, element_bytes), element_bytes};
}

View View::Slice(const Box& box) const {
  return {data + Dot(box.offsets, strides), box.sizes, strides, element_bytes, device};
}

bool RepeatsMemory(const View& view) {
  int64_t extent = view.element_bytes;
  for (int64_t d : InnermostFirst(view)) {
    if (view.sizes[d] == 1) continue;
    if (view.strides[d] < extent) return true;
    extent += (view.sizes[d] - 1) * view.strides[d];
  }
  return false;
}

View PackLike(const View& like, char* data) {
  View packed{data, like.sizes, Dims(like.sizes.size()), like.element_bytes};
  int64_t stride = like.element_bytes;
  for (int64_t d : InnermostFirst(like)) {
    if (like.strides[d] == 0) continue;
    packed.strides[d] = stride;
    stride *= like.sizes[d];
  }
  return packed;
}

int64_t Extent(const View& view) {
  int64_t extent = view.element_bytes;
  for (size_t d = 0; d < view.sizes.size(); ++d) extent += (view.sizes[d] - 1) * view.strides[d];
  return extent;
}

StridedCopy::Axis StridedCopy::RemoveAxis(size_t axis) {
  const Axis removed = axes[axis];
  axes.erase(axes.begin() + axis);
  return removed;
}

StridedCopy PlanCopy(const View& to, const View& from) {
  StridedCopy copy{to.data, from.data, 1, to.element_bytes, {}};
  for (int64_t d : InnermostFirst(to)) {
    const StridedCopy::Axis next{to.sizes[d], to.strides[d], from.strides[d]};
    if (next.count == 1 || next.to_stride == 0) continue;
    if (copy.axes.empty() && next.to_stride == copy.run * to.element_bytes &&
        next.from_stride == copy.run * from.element_bytes) {
      copy.run *= next.count;
    } else if (StridedCopy::Axis* last = copy.axes.empty() ? nullptr : &copy.axes.back();
               last != nullptr && next.to_stride == last->count * last->to_stride &&
               next.from_stride == last->count * last->from_stride) {
      last->count *= next.count;
    } else {
      copy.axes.push_back(next);
    }
  }
  std::reverse(copy.axes.begin(), copy.axes.end());
  return copy;
}

}  // namespace shardkeep
