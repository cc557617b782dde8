// Regions of a global tensor.
#ifndef SHARDKEEP_BOX_H_
#define SHARDKEEP_BOX_H_

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"

namespace shardkeep {

// One number for each dimension of a tensor. It is empty for a 0-d tensor.
using Dims = absl::InlinedVector<int64_t, 4>;

// The elements from `offsets[d]` up to, but not including, `offsets[d] + sizes[d]` in each
// dimension d.
struct Box {
  Dims offsets;
  Dims sizes;

  // Returns the box that covers all of `shape`.
  static Box Whole(const Dims& shape) { return {Dims(shape.size(), 0), shape}; }

  friend bool operator==(const Box& a, const Box& b) {
    return a.offsets == b.offsets && a.sizes == b.sizes;
  }
  friend bool operator<(const Box& a, const Box& b) {
    return a.offsets != b.offsets ? a.offsets < b.offsets : a.sizes < b.sizes;
  }
};

// Returns the product of `sizes`. The caller must know that the product fits in 64 bits.
inline int64_t Volume(const Dims& sizes) {
  uint64_t volume = 1;  // Multiply as unsigned, because the factors before a zero may overflow.
  for (int64_t size : sizes) volume *= static_cast<uint64_t>(size);
  return static_cast<int64_t>(volume);
}

// Formats `dims` as in "[4, 8]".
std::string ToString(const Dims& dims);
// Formats `box` as in "[0:2, 4:8]".
std::string ToString(const Box& box);

}  // namespace shardkeep

#endif  // SHARDKEEP_BOX_H_
