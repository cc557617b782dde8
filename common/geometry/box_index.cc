#include "common/geometry/box_index.h"

#include <algorithm>

#include "absl/types/span.h"

namespace shardkeep {
namespace {

template <typename Item>
void Prefetch(const Item* items, size_t count) {
  constexpr size_t kLineBytes = 64;
  for (size_t i = 0; i < count; i += kLineBytes / sizeof(Item)) __builtin_prefetch(items + i);
}

}  // namespace

BoxIndex::BoxIndex(std::vector<Box> boxes)
    : boxes_(std::move(boxes)), dims_(boxes_.empty() ? 0 : boxes_[0].sizes.size()) {
  std::vector<Key> keys;
  keys.reserve(boxes_.size());
  ranges_.reserve(boxes_.size() * dims_);
  for (const Box& box : boxes_) {
    keys.emplace_back(0, keys.size());
    for (size_t d = 0; d < dims_; ++d) {
      ranges_.push_back({box.offsets[d], box.offsets[d] + box.sizes[d]});
    }
  }
  Node last = root();
  while (!last.is_leaf()) last = last.high();
  bounds_.resize((last.number + 1) * dims_);
  if (dims_ > 0) Build(root(), keys);
  order_.reserve(keys.size());
  std::vector<Range> ordered;
  ordered.reserve(ranges_.size());
  for (const auto& [centre, box] : keys) {
    order_.push_back(box);
    ordered.insert(ordered.end(), RangesAt(box), RangesAt(box + 1));
  }
  ranges_ = std::move(ordered);
}

void BoxIndex::Build(Node node, std::vector<Key>& keys) {
  const absl::Span<Key> own(&keys[node.begin], node.size());
  size_t cut = 0;
  double most_slices = 0;
  for (size_t d = 0; d < dims_; ++d) {
    Range bounds = RangesAt(own[0].second)[d];
    double total_size = 0;
    for (const auto& [centre, box] : own) {
      const Range range = RangesAt(box)[d];
      bounds = {std::min(bounds.begin, range.begin), std::max(bounds.end, range.end)};
      total_size += static_cast<double>(range.end - range.begin);
    }
    bounds_[node.number * dims_ + d] = bounds;
    // Cut along the dimension in which the most boxes of mean size fit end to end, because such a
    // cut passes through the fewest boxes.
    const double slices = static_cast<double>(bounds.end - bounds.begin) / total_size;
    if (slices > most_slices) {
      most_slices = slices;
      cut = d;
    }
  }
  for (auto& [centre, box] : own) centre = RangesAt(box)[cut].begin + RangesAt(box)[cut].end;
  // No two keys are equal, so the tree is the same with any implementation of the standard library.
  if (node.is_leaf()) return std::sort(own.begin(), own.end());
  if (!std::is_sorted(own.begin(), own.end())) {
    std::nth_element(own.begin(), own.begin() + node.low().size(), own.end());
  }
  Build(node.low(), keys);
  Build(node.high(), keys);
}

bool BoxIndex::Meet(const Range* a, const Range* b) const {
  for (size_t d = 0; d < dims_; ++d) {
    if (a[d].end <= b[d].begin || b[d].end <= a[d].begin) return false;
  }
  return true;
}

void BoxIndex::Search(const Box& query, absl::FunctionRef<void(uint32_t)> visit) const {
  if (Volume(query.sizes) == 0) return;
  absl::InlinedVector<Range, 4> ranges;
  for (size_t d = 0; d < dims_; ++d) {
    ranges.push_back({query.offsets[d], query.offsets[d] + query.sizes[d]});
  }
  Search(root(), ranges.data(), visit);
}

void BoxIndex::Search(Node node, const Range* query,
                      absl::FunctionRef<void(uint32_t)> visit) const {
  if (!Meet(BoundsOf(node), query)) return;
  if (!node.is_leaf()) {
    // With many layouts the tree is not in the CPU cache, so prefetch the levels below in parallel.
    if (node.size() > 16) {
      const Node first = node.low().low();
      Prefetch(BoundsOf(first), 4 * dims_);
    } else {
      Prefetch(RangesAt(node.begin), node.size() * dims_);
      Prefetch(&order_[node.begin], node.size());
    }
    Search(node.low(), query, visit);
    Search(node.high(), query, visit);
    return;
  }
  for (size_t i = node.begin; i < node.end; ++i) {
    if (Meet(RangesAt(i), query)) visit(order_[i]);
  }
}

std::optional<BoxIndex::Pair> BoxIndex::FindOverlap(int64_t& comparisons) const {
  return FindOverlap(root(), root(), comparisons);
}

std::optional<BoxIndex::Pair> BoxIndex::FindOverlap(Node a, Node b, int64_t& comparisons) const {
  ++comparisons;
  if (!Meet(BoundsOf(a), BoundsOf(b))) return std::nullopt;
  const bool same = a.number == b.number;
  if (a.size() < b.size()) std::swap(a, b);
  if (!a.is_leaf()) {
    std::optional<Pair> found = FindOverlap(a.low(), same ? a.low() : b, comparisons);
    if (!found && same) found = FindOverlap(a.low(), a.high(), comparisons);
    return found ? found : FindOverlap(a.high(), same ? a.high() : b, comparisons);
  }
  for (size_t i = a.begin; i < a.end; ++i) {
    for (size_t j = same ? i + 1 : b.begin; j < b.end; ++j) {
      ++comparisons;
      if (Meet(RangesAt(i), RangesAt(j))) return std::minmax(order_[i], order_[j]);
    }
  }
  return std::nullopt;
}

}  // namespace shardkeep
