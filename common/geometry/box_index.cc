#include "common/geometry/box_index.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "common/geometry/box.h"

namespace shardkeep {
namespace {

constexpr size_t kBoxesPerLeaf = 4;

}  // namespace

BoxIndex::BoxIndex(std::vector<Box> boxes) : boxes_(std::move(boxes)), order_(boxes_.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  size_t nodes = 0;
  for (size_t count = boxes_.size(); count > kBoxesPerLeaf; count -= count / 2) {
    nodes = 2 * nodes + 1;
  }
  bounds_.resize(nodes);
  Build(0, 0, order_.size());
}

void BoxIndex::Build(size_t node, size_t begin, size_t end) {
  if (end - begin <= kBoxesPerLeaf) return;
  Box& bounds = bounds_[node] = boxes_[order_[begin]];
  size_t cut = 0;
  double most_slices = 0;
  for (size_t d = 0; d < bounds.sizes.size(); ++d) {
    int64_t low = bounds.offsets[d];
    int64_t high = low;
    double total_size = 0;
    for (size_t i = begin; i < end; ++i) {
      const Box& box = boxes_[order_[i]];
      low = std::min(low, box.offsets[d]);
      high = std::max(high, box.offsets[d] + box.sizes[d]);
      total_size += static_cast<double>(box.sizes[d]);
    }
    bounds.offsets[d] = low;
    bounds.sizes[d] = high - low;
    // The more boxes of mean size fit end to end, the fewer of them a cut goes through.
    if (const double slices = static_cast<double>(high - low) / total_size; slices > most_slices) {
      most_slices = slices;
      cut = d;
    }
  }
  const size_t middle = begin + (end - begin) / 2;
  if (!bounds.sizes.empty()) {
    // A total order, so that the halves do not depend on the standard library.
    const auto key = [&](const uint32_t& i) {
      const Box& box = boxes_[i];
      return std::tuple<int64_t, const Dims&, uint32_t>(2 * box.offsets[cut] + box.sizes[cut],
                                                        box.offsets, i);
    };
    uint32_t* order = order_.data();
    std::nth_element(order + begin, order + middle, order + end,
                     [&](uint32_t a, uint32_t b) { return key(a) < key(b); });
  }
  Build(2 * node + 1, begin, middle);
  Build(2 * node + 2, middle, end);
}

int64_t BoxIndex::Search(const Box& query, absl::FunctionRef<bool(uint32_t)> visit) const {
  struct Part {
    size_t node, begin, end;
  };
  absl::InlinedVector<Part, 32> stack = {{0, 0, order_.size()}};
  int64_t compared = 0;
  while (!stack.empty()) {
    const auto [node, begin, end] = stack.back();
    stack.pop_back();
    if (end - begin <= kBoxesPerLeaf) {
      for (size_t i = begin; i < end; ++i) {
        ++compared;
        if (Overlap(boxes_[order_[i]], query) && !visit(order_[i])) return compared;
      }
      continue;
    }
    ++compared;
    if (!Overlap(bounds_[node], query)) continue;
    const size_t middle = begin + (end - begin) / 2;
    stack.push_back({2 * node + 2, middle, end});
    stack.push_back({2 * node + 1, begin, middle});
  }
  return compared;
}

}  // namespace shardkeep
