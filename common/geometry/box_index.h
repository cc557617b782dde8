// A spatial index that finds which boxes of a set overlap a given box, or overlap each other.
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

  // No box may be empty, and all the boxes must be in bounds of the same shape.
  explicit BoxIndex(std::vector<Box> boxes);

  const std::vector<Box>& boxes() const { return boxes_; }

  // Calls `visit` with the index of each box that overlaps `query`.
  void Search(const Box& query, absl::FunctionRef<void(uint32_t)> visit) const;

  // Returns the indexes of two boxes that share an element, lower index first, or nullopt if the
  // boxes are disjoint. The search descends only where the bounding boxes of two nodes overlap. It
  // adds the number of pairs of boxes or bounding boxes that it compared to `comparisons`.
  std::optional<Pair> FindOverlap(int64_t& comparisons) const;

 private:
  // A box's extent in one dimension. A box is stored as `dims_` consecutive ranges, which is far
  // less memory to walk than a Box.
  struct Range {
    int64_t begin, end;
  };
  // A node of the tree. It covers the boxes at the positions [begin, end) of `order_`.
  struct Node {
    size_t number, begin, end;

    size_t size() const { return end - begin; }
    bool is_leaf() const { return size() <= 4; }
    Node low() const { return {2 * number + 1, begin, begin + size() / 2}; }
    Node high() const { return {2 * number + 2, begin + size() / 2, end}; }
  };
  // A sort key: twice a box's centre in the dimension being cut, and the box's index.
  using Key = std::pair<int64_t, uint32_t>;

  void Build(Node node, std::vector<Key>& keys);
  void Search(Node node, const Range* query, absl::FunctionRef<void(uint32_t)> visit) const;
  // Looks for an overlap between a box of `a` and a different box of `b`. Either `a` and `b` are
  // the same node, or they have no box in common.
  std::optional<Pair> FindOverlap(Node a, Node b, int64_t& comparisons) const;

  bool Meet(const Range* a, const Range* b) const;
  const Range* RangesAt(size_t place) const { return ranges_.data() + place * dims_; }
  const Range* BoundsOf(Node node) const { return bounds_.data() + node.number * dims_; }
  Node root() const { return {0, 0, boxes_.size()}; }

  std::vector<Box> boxes_;
  size_t dims_;
  std::vector<uint32_t> order_;
  // The ranges of every box. They are in the order of `boxes_` while the tree is being built, and
  // in the order of `order_` afterwards.
  std::vector<Range> ranges_;
  // The bounding box of each node, as `dims_` ranges, indexed by the node's number.
  std::vector<Range> bounds_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_GEOMETRY_BOX_INDEX_H_
