// Cuts a batch into micro-batches for a pipeline, and merges their results. Needs no coordinator.
#ifndef SHARDKEEP_MICROBATCH_H_
#define SHARDKEEP_MICROBATCH_H_

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/state.h"

namespace shardkeep {

// The tag of a mapping that is an attention block mask. Its tensors are block tables with the batch
// as dimension 0, and are shared by all pieces if that has length 1. Each piece's integer
// "batch_offset" is what a mask function adds to its batch index to get the original one.
inline constexpr const char* kBlockMaskTag = "block_mask";

// What to do with a node and all below it.
struct ChunkSpec {
  using Reducer = std::function<absl::StatusOr<State>(State so_far, const State& next)>;
  enum class Kind { kDefault, kSplit, kReplicate, kReduce, kTree };

  // -1 is the last dimension.
  static ChunkSpec Split(int dimension) { return {Kind::kSplit, dimension}; }
  // A split repeats the leaf. A merge checks that all chunks have the same.
  static ChunkSpec Replicate() { return {Kind::kReplicate}; }
  // For a merge: folds each leaf's chunks from the left.
  static ChunkSpec Reduce(State initial, Reducer reducer) {
    return {Kind::kReduce, 0, std::move(initial), std::move(reducer)};
  }
  // A spec for each child: by key, in any order, or by position.
  static ChunkSpec Tree(std::vector<std::pair<Key, ChunkSpec>> children);

  // By default tensors and block masks go by dimension 0. A split repeats any other leaf, and a
  // merge refuses it.
  Kind kind = Kind::kDefault;
  int dimension = 0;
  State initial = {};
  Reducer reducer = nullptr;
  std::vector<Key> keys = {};
  std::vector<ChunkSpec> children = {};
};

struct ChunkOptions {
  // For comparing numerics with an unsplit run: each piece is a full-sized copy that is zero
  // outside its range, and a merge takes those ranges. Block masks are repeated whole.
  bool masked = false;
};

// In all of these, a tensor must have one shard. That shard is what is cut or joined, and the
// results are whole tensors. New memory is where the input's is; on a GPU it is filled in the order
// of the input's stream, with no wait. An InvalidArgument error names the leaf.

// Returns `chunks` trees, or as many as the shortest split dimension allows. Their tensors are
// views. Of n rows in k chunks, the first n mod k are one longer.
absl::StatusOr<std::vector<State>> SplitIntoChunks(const State& batch, int64_t chunks,
                                                   const ChunkSpec& spec = {},
                                                   const ChunkOptions& options = {});

absl::StatusOr<State> MergeChunks(const std::vector<State>& chunks, const ChunkSpec& spec = {},
                                  const ChunkOptions& options = {});

// The decisions of those two alone, for a program that moves the data itself, say under autograd.
// They touch no tensor's memory, and point into their arguments.
struct ChunkPlan {
  struct Leaf {
    // The path's keys, joined by dots.
    std::string name;
    // The leaf in the batch, or in each chunk.
    std::vector<const State*> nodes;
    const ChunkSpec* spec = nullptr;
    // Not negative. Empty for a leaf that is repeated, compared or reduced.
    std::optional<int> dimension;
  };

  int64_t count = 0;
  // In tree order.
  std::vector<Leaf> leaves;
};

absl::StatusOr<ChunkPlan> PlanSplit(const State& batch, int64_t chunks, const ChunkSpec& spec = {},
                                    const ChunkOptions& options = {});
absl::StatusOr<ChunkPlan> PlanMerge(const std::vector<State>& chunks, const ChunkSpec& spec = {},
                                    const ChunkOptions& options = {});

// The box of an array of `sizes` that is chunk number `index` of `count` along `dimension`.
Box ChunkBox(const Dims& sizes, int dimension, int64_t index, int64_t count);

}  // namespace shardkeep

#endif  // SHARDKEEP_MICROBATCH_H_
