// Finds the boxes of a set that meet a given box.
#ifndef SHARDKEEP_COMMON_GEOMETRY_BOX_INDEX_H_
#define SHARDKEEP_COMMON_GEOMETRY_BOX_INDEX_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shardkeep/box.h"

namespace shardkeep {

// A tree of bounding boxes. Each node halves its boxes along the dimension that separates them
// best, so a search takes about log n steps whichever dimensions are cut. Immutable.
class BoxIndex {
 public:
  // The boxes are not empty and are in bounds of one shape.
  explicit BoxIndex(std::vector<Box> boxes);

  const std::vector<Box>& boxes() const { return boxes_; }

  // Calls `visit` with the index of each box that overlaps `query`, until it returns false.
  // Returns how many boxes it compared with `query`.
  int64_t Search(const Box& query, absl::FunctionRef<bool(uint32_t)> visit) const;

 private:
  // Node n has the children 2n + 1 and 2n + 2, which take the halves of its part of `order_`.
  void Build(size_t node, size_t begin, size_t end);

  std::vector<Box> boxes_;
  std::vector<uint32_t> order_;
  std::vector<Box> bounds_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_GEOMETRY_BOX_INDEX_H_
