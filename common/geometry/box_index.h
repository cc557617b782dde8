// Finds the boxes of a set that meet a given box, or each other.
#ifndef SHARDKEEP_COMMON_GEOMETRY_BOX_INDEX_H_
#define SHARDKEEP_COMMON_GEOMETRY_BOX_INDEX_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shardkeep/box.h"

namespace shardkeep {

// A tree of bounding boxes. Each node halves its boxes along the dimension that separates them
// best, so a search takes about log n steps whichever dimensions are cut. Immutable.
class BoxIndex {
 public:
  using Pair = std::pair<uint32_t, uint32_t>;

  // The boxes are not empty and are in bounds of one shape.
  explicit BoxIndex(std::vector<Box> boxes);

  const std::vector<Box>& boxes() const { return boxes_; }

  // Calls `visit` with the index of each box that overlaps `query`.
  void Search(const Box& query, absl::FunctionRef<void(uint32_t)> visit) const;

  // The indexes of two boxes that share an element, lower first. It looks only where the bounds of
  // two nodes meet, and adds the pairs of boxes or bounds that it compared to `comparisons`.
  std::optional<Pair> FindOverlap(int64_t& comparisons) const;

 private:
  // A box's extent in one dimension. A box is `dims_` of them in a row, which is far less memory
  // to walk than a Box.
  struct Range {
    int64_t begin, end;
  };
  // A node, and its part of `order_`.
  struct Node {
    size_t number, begin, end;

    size_t size() const { return end - begin; }
    bool is_leaf() const { return size() <= 4; }
    Node low() const { return {2 * number + 1, begin, begin + size() / 2}; }
    Node high() const { return {2 * number + 2, begin + size() / 2, end}; }
  };
  // Twice a box's centre in some dimension, and the box's index.
  using Key = std::pair<int64_t, uint32_t>;

  void Build(Node node, std::vector<Key>& keys);
  void Search(Node node, const Range* query, absl::FunctionRef<void(uint32_t)> visit) const;
  // Between a box of `a` and another box of `b`. They are one node, or have no box in common.
  std::optional<Pair> FindOverlap(Node a, Node b, int64_t& comparisons) const;

  bool Meet(const Range* a, const Range* b) const;
  const Range* RangesAt(size_t place) const { return ranges_.data() + place * dims_; }
  const Range* BoundsOf(Node node) const { return bounds_.data() + node.number * dims_; }
  Node root() const { return {0, 0, boxes_.size()}; }

  std::vector<Box> boxes_;
  size_t dims_;
  std::vector<uint32_t> order_;
  // In the order of `boxes_` while the tree is built, and then in that of `order_`.
  std::vector<Range> ranges_;
  // By node.
  std::vector<Range> bounds_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_GEOMETRY_BOX_INDEX_H_
