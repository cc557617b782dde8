// The oracle for resharding: whole tensors, cut by plain loops.
#ifndef SHARDKEEP_TESTS_SUPPORT_ARRAYS_H_
#define SHARDKEEP_TESTS_SUPPORT_ARRAYS_H_

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "shardkeep/state.h"

namespace shardkeep {

// A random number generator that gives the same numbers for a seed with any standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  // Returns a number from `low` to `high`, inclusive.
  int64_t Roll(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  bool OneIn(int64_t count) { return Roll(1, count) == 1; }
  std::string Bytes(size_t size);

 private:
  std::mt19937_64 engine_;
};

struct Array {
  DType dtype;
  Dims shape;
  // The elements, in row-major order.
  std::string bytes;

  static Array Random(DType dtype, const Dims& shape, Dice& dice);

  // Returns the bytes of `box`, in row-major order.
  std::string Cut(const Box& box) const;

  // Returns a tensor whose shards own copies of `boxes`. If `dice` is given, their dimensions lie
  // in memory in a random order and with random gaps.
  Tensor Hold(const std::vector<Box>& boxes, Dice* dice = nullptr) const;
  Tensor HoldWhole() const { return Hold({Box::Whole(shape)}); }

  // Does what Hold does, but makes every byte wrong.
  Tensor Blank(const std::vector<Box>& boxes, Dice* dice = nullptr) const;

  // Returns true if each shard of `tensor`, which must be in host memory, has the bytes of its box.
  bool IsIn(const Tensor& tensor) const;
};

// Calls `visit` with each index of an array of these sizes, in row-major order.
void ForEachIndex(const Dims& sizes, const std::function<void(const Dims&)>& visit);

// Returns the number of bytes from a shard's first element to the end of its last element.
size_t SpanBytes(const Shard& shard, DType dtype);

// Returns up to `count` boxes that tile `shape`, cut in random places. Returns no boxes if the
// shape has no elements.
std::vector<Box> RandomTiling(const Dims& shape, int64_t count, Dice& dice);

// These return a float32 vector: either a whole one, or the part that starts at `offset` in a
// vector of `length` elements.
Tensor Floats(const std::vector<float>& numbers);
Tensor Floats(int64_t length, int64_t offset, const std::vector<float>& numbers);

// Returns the numbers of a float32 tensor's only shard, which must be dense.
std::vector<float> FloatsOf(const State& tensor);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_ARRAYS_H_
