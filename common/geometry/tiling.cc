#include "common/geometry/tiling.h"

#include <algorithm>

#include "common/geometry/box.h"

namespace shardkeep {
namespace {

int64_t TotalVolume(const std::vector<Box>& boxes) {
  int64_t total = 0;
  for (const Box& box : boxes) total += Volume(box.sizes);
  return total;
}

std::vector<Box> Clip(const std::vector<Box>& boxes, const Box& region) {
  std::vector<Box> clipped;
  for (const Box& box : boxes) {
    if (std::optional<Box> part = Intersect(box, region)) clipped.push_back(*std::move(part));
  }
  return clipped;
}

// Returns a part of `region` that no box covers. `boxes` must be disjoint, must lie inside `region`
// and must not fill it. Each round halves the region at the median face of the boxes and keeps a
// half that is not full, until no box is left in the region.
Box FindGap(Box region, std::vector<Box> boxes) {
  while (!boxes.empty()) {
    size_t cut = 0;
    std::vector<int64_t> faces;
    for (size_t d = 0; d < region.sizes.size(); ++d) {
      std::vector<int64_t> inner;
      for (const Box& box : boxes) {
        const int64_t end = box.offsets[d] + box.sizes[d];
        if (box.offsets[d] > region.offsets[d]) inner.push_back(box.offsets[d]);
        if (end < region.offsets[d] + region.sizes[d]) inner.push_back(end);
      }
      if (inner.size() > faces.size()) {
        faces = std::move(inner);
        cut = d;
      }
    }
    const auto median = faces.begin() + std::ssize(faces) / 2;
    std::nth_element(faces.begin(), median, faces.end());
    Box low = region;
    low.sizes[cut] = *median - region.offsets[cut];
    if (TotalVolume(Clip(boxes, low)) < Volume(low.sizes)) {
      region = low;
    } else {
      region.offsets[cut] = *median;
      region.sizes[cut] -= low.sizes[cut];
    }
    boxes = Clip(boxes, region);
  }
  return region;
}

}  // namespace

Tiling CheckTiling(const BoxIndex& index, const Dims& shape) {
  Tiling tiling;
  const std::vector<Box>& boxes = index.boxes();
  tiling.overlap = index.FindOverlap(tiling.comparisons);
  if (!tiling.overlap && TotalVolume(boxes) < Volume(shape)) {
    tiling.gap = FindGap(Box::Whole(shape), boxes);
  }
  return tiling;
}

}  // namespace shardkeep
