#include "common/geometry/box.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/limits.h"
#include "common/base/status.h"

namespace shardkeep {

std::string ToString(const Dims& dims) { return absl::StrCat("[", absl::StrJoin(dims, ", "), "]"); }

std::string ToString(const Box& box) {
  if (box.offsets.size() != box.sizes.size()) {
    return absl::StrCat("offsets ", ToString(box.offsets), " with sizes ", ToString(box.sizes));
  }
  std::string text = "[";
  for (size_t d = 0; d < box.sizes.size(); ++d) {
    int64_t end = 0;
    const bool overflows = __builtin_add_overflow(box.offsets[d], box.sizes[d], &end);
    absl::StrAppend(&text, d > 0 ? ", " : "", box.offsets[d], overflows ? ":+" : ":",
                    overflows ? box.sizes[d] : end);
  }
  return text + "]";
}

absl::Status CheckShape(const Dims& shape, int64_t element_bytes) {
  SK_RETURN_IF_ERROR(CheckLimit(shape.size(), kMaxDimensions, "dimensions"));
  int64_t bytes = element_bytes;
  for (int64_t size : shape) {
    if (size < 0) return Invalid("the shape ", ToString(shape), " has a negative size");
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMaxTensorBytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the shape ", ToString(shape), " exceeds the limit of ", kMaxTensorBytes, " bytes"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckInBounds(const Box& box, const Dims& shape) {
  bool inside = box.offsets.size() == shape.size() && box.sizes.size() == shape.size();
  for (size_t d = 0; inside && d < shape.size(); ++d) {
    inside = box.offsets[d] >= 0 && box.sizes[d] >= 0 && box.offsets[d] <= shape[d] &&
             box.sizes[d] <= shape[d] - box.offsets[d];
  }
  if (inside) return absl::OkStatus();
  return Invalid("the box ", ToString(box), " is out of bounds of the shape ", ToString(shape));
}

std::optional<Box> Intersect(const Box& a, const Box& b) {
  Box both = a;
  for (size_t d = 0; d < a.sizes.size(); ++d) {
    both.offsets[d] = std::max(a.offsets[d], b.offsets[d]);
    both.sizes[d] =
        std::min(a.offsets[d] + a.sizes[d], b.offsets[d] + b.sizes[d]) - both.offsets[d];
    if (both.sizes[d] <= 0) return std::nullopt;
  }
  return both;
}

Box RelativeTo(Box box, const Box& frame) {
  for (size_t d = 0; d < box.offsets.size(); ++d) box.offsets[d] -= frame.offsets[d];
  return box;
}

Dims RowMajorStrides(const Dims& sizes, int64_t element_bytes) {
  Dims strides(sizes.size());
  for (size_t d = sizes.size(); d-- > 0;) {
    strides[d] = element_bytes;
    element_bytes *= sizes[d];
  }
  return strides;
}

int64_t Dot(const Dims& offsets, const Dims& strides) {
  int64_t sum = 0;
  for (size_t d = 0; d < offsets.size(); ++d) sum += offsets[d] * strides[d];
  return sum;
}

void SplitRange(const Dims& sizes, int64_t begin, int64_t end,
                absl::FunctionRef<void(const Box&, int64_t)> visit) {
  const Dims steps = RowMajorStrides(sizes, 1);
  while (begin < end) {
    // The box extends along the outermost dimension whose slices start at `begin` and fit in the
    // range.
    Box box = Box::Whole(sizes);
    for (size_t d = 0; d < sizes.size(); ++d) {
      box.offsets[d] = begin / steps[d] % sizes[d];
      if (begin % steps[d] == 0 && steps[d] <= end - begin) {
        box.sizes[d] = std::min(sizes[d] - box.offsets[d], (end - begin) / steps[d]);
        break;
      }
      box.sizes[d] = 1;
    }
    visit(box, begin);
    begin += Volume(box.sizes);
  }
}

}  // namespace shardkeep
