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

// The tag of a mapping that represents an attention block mask. The mapping's tensors are block
// tables whose dimension 0 is the batch. If that dimension has length 1, all chunks share the
// tables. Otherwise each chunk's mask gets an integer "batch_offset", which a mask function adds to
// its batch index to get the index in the original batch.
inline constexpr const char* kBlockMaskTag = "block_mask";

// Says how to split or merge a node and everything below it.
struct ChunkSpec {
  using Reducer = std::function<absl::StatusOr<State>(State so_far, const State& next)>;
  enum class Kind { kDefault, kSplit, kReplicate, kReduce, kTree };

  // Splits or concatenates along `dimension`. -1 means the last dimension.
  static ChunkSpec Split(int dimension) { return {Kind::kSplit, dimension}; }
  // A split gives every chunk the same leaf. A merge checks that all chunks have the same leaf.
  static ChunkSpec Replicate() { return {Kind::kReplicate}; }
  // For a merge only: combines each leaf's chunks with `reducer`, from left to right, starting with
  // `initial`.
  static ChunkSpec Reduce(State initial, Reducer reducer) {
    return {Kind::kReduce, 0, std::move(initial), std::move(reducer)};
  }
  // Gives each child its own spec. A mapping's children are named by key, in any order, and a
  // list's or a tuple's children by position.
  static ChunkSpec Tree(std::vector<std::pair<Key, ChunkSpec>> children);

  // With kDefault, tensors and block masks are split along dimension 0, and tensors are merged
  // along it. A split repeats any other leaf, and a merge refuses it.
  Kind kind = Kind::kDefault;
  int dimension = 0;
  State initial = {};
  Reducer reducer = nullptr;
  std::vector<Key> keys = {};
  std::vector<ChunkSpec> children = {};
};

struct ChunkOptions {
  // Set this to compare numerics with a run that is not split. Each chunk is then a full-sized copy
  // that is zero outside the chunk's range, and a merge takes that range from each chunk. Block
  // masks are repeated whole.
  bool masked = false;
};

// In all of the functions below, each tensor must have exactly one shard. That shard is what is
// split or joined, and the results are whole tensors. New memory is allocated on the same device as
// the input. On a GPU it is filled in the order of the input's stream, and the call does not wait
// for that. An InvalidArgument error names the leaf that is wrong.

// Splits `batch` into `chunks` trees, or into fewer if a dimension to be split is shorter than
// that. Unless `options.masked` is set, the chunks' tensors are views of the batch. When n rows are
// split into k chunks, the first n mod k chunks have one extra row.
absl::StatusOr<std::vector<State>> SplitIntoChunks(const State& batch, int64_t chunks,
                                                   const ChunkSpec& spec = {},
                                                   const ChunkOptions& options = {});

absl::StatusOr<State> MergeChunks(const std::vector<State>& chunks, const ChunkSpec& spec = {},
                                  const ChunkOptions& options = {});

// The decisions that SplitIntoChunks or MergeChunks would make, for a program that moves the data
// itself, for example under autograd. PlanSplit and PlanMerge touch no tensor's memory, and the
// plan points into their arguments.
struct ChunkPlan {
  struct Leaf {
    // The path's keys, joined by dots.
    std::string name;
    // For a split, the leaf in the batch. For a merge, the leaf in each chunk.
    std::vector<const State*> nodes;
    const ChunkSpec* spec = nullptr;
    // The dimension along which to split or concatenate, which is never negative. Unset for a leaf
    // that is repeated, compared or reduced.
    std::optional<int> dimension;
  };

  int64_t count = 0;
  // The leaves, in tree order.
  std::vector<Leaf> leaves;
};

absl::StatusOr<ChunkPlan> PlanSplit(const State& batch, int64_t chunks, const ChunkSpec& spec = {},
                                    const ChunkOptions& options = {});
absl::StatusOr<ChunkPlan> PlanMerge(const std::vector<State>& chunks, const ChunkSpec& spec = {},
                                    const ChunkOptions& options = {});

// Returns the box of chunk number `index` when an array of `sizes` is split into `count` chunks
// along `dimension`.
Box ChunkBox(const Dims& sizes, int dimension, int64_t index, int64_t count);

}  // namespace shardkeep

#endif  // SHARDKEEP_MICROBATCH_H_
