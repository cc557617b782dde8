// The oracle for resharding: whole tensors, cut by plain loops.
#ifndef SHARDKEEP_TESTS_SUPPORT_ARRAYS_H_
#define SHARDKEEP_TESTS_SUPPORT_ARRAYS_H_

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "shardkeep/state.h"

namespace shardkeep {

// The same numbers for a seed with any standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  // From `low` to `high`, inclusive.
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
  // Row-major.
  std::string bytes;

  static Array Random(DType dtype, const Dims& shape, Dice& dice);

  // The bytes of `box`, row-major.
  std::string Cut(const Box& box) const;

  // A tensor whose shards own copies of `boxes`. With dice, their dimensions lie in memory in a
  // random order and with random gaps.
  Tensor Hold(const std::vector<Box>& boxes, Dice* dice = nullptr) const;
  Tensor HoldWhole() const { return Hold({Box::Whole(shape)}); }

  // The same, with every byte wrong.
  Tensor Blank(const std::vector<Box>& boxes, Dice* dice = nullptr) const;

  // True if each shard of `tensor`, which is in host memory, has its box's bytes.
  bool IsIn(const Tensor& tensor) const;
};

// Calls `visit` with each index of an array of these sizes, in row-major order.
void ForEachIndex(const Dims& sizes, const std::function<void(const Dims&)>& visit);

// The bytes from a shard's first element to the end of its last.
size_t SpanBytes(const Shard& shard, DType dtype);

// Up to `count` boxes that tile `shape`, by cuts in random places. None if it has no elements.
std::vector<Box> RandomTiling(const Dims& shape, int64_t count, Dice& dice);

// A float32 vector: whole, or the part of a longer one that starts at `offset`.
Tensor Floats(const std::vector<float>& numbers);
Tensor Floats(int64_t length, int64_t offset, const std::vector<float>& numbers);

// The numbers of a float32 tensor's only shard, which is dense.
std::vector<float> FloatsOf(const State& tensor);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_ARRAYS_H_
