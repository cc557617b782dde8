// Carries out a ChunkPlan.
#include "client/io/pipeline.h"
#include "client/microbatch/leaves.h"
#include "client/microbatch/pieces.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/dtype.h"

namespace shardkeep {
namespace {

// Appends the leaves under `node` to `leaves` in tree order, which is the order of a plan's leaves.
void FindLeaves(State& node, std::vector<State*>& leaves) {
  if (IsBatchLeaf(node)) return leaves.push_back(&node);
  if (node.is<Mapping>()) {
    for (auto& [key, child] : node.as<Mapping>()) FindLeaves(child, leaves);
    return;
  }
  for (State& item : node.is<List>() ? node.as<List>().items : node.as<Tuple>().items)
    FindLeaves(item, leaves);
}

// Calls `change` with each leaf of `tree` and the plan for that leaf. `tree` must be a copy of the
// tree from which `plan` was made.
template <typename Change>
absl::Status ChangeLeaves(State& tree, const ChunkPlan& plan, const Change& change) {
  std::vector<State*> leaves;
  FindLeaves(tree, leaves);
  for (size_t i = 0; i < leaves.size(); ++i) {
    SK_RETURN_IF_ERROR(Annotate(Guarded([&] { return change(*leaves[i], plan.leaves[i]); }),
                                Quoted(plan.leaves[i].name)));
  }
  return absl::OkStatus();
}

absl::Status KeepChunk(State& node, int dimension, int64_t index, int64_t count, bool masked) {
  if (IsBlockMask(node)) {
    int64_t offset = 0;
    for (auto& [key, table] : node.as<Mapping>()) {
      if (!table.is<Tensor>()) continue;
      offset = ChunkBox(LocalSizes(table), 0, index, count).offsets[0];
      SK_RETURN_IF_ERROR(KeepChunk(table, 0, index, count, false));
    }
    State& sum = node["batch_offset"];
    sum = offset + (sum.is<None>() ? 0 : sum.as<int64_t>());
    return absl::OkStatus();
  }
  const Dims sizes = LocalSizes(node);
  const Box box = ChunkBox(sizes, dimension, index, count);
  auto& tensor = node.as<Tensor>();
  SK_ASSIGN_OR_RETURN(tensor, ViewPiece(tensor, box));
  if (masked) {
    SK_ASSIGN_OR_RETURN(tensor, AssemblePieces(sizes, {{tensor, box}}));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Concatenate(const std::vector<const State*>& nodes, int dimension,
                                   bool masked) {
  std::vector<PlacedPiece> pieces;
  Dims shape = LocalSizes(*nodes[0]);
  shape[dimension] = 0;
  for (const State* node : nodes) {
    const Dims& sizes = LocalSizes(*node);
    Box box = masked ? ChunkBox(sizes, dimension, std::ssize(pieces), std::ssize(nodes))
                     : Box::Whole(sizes);
    SK_ASSIGN_OR_RETURN(Tensor piece, ViewPiece(node->as<Tensor>(), box));
    box.offsets[dimension] = shape[dimension];
    shape[dimension] += box.sizes[dimension];
    pieces.push_back({std::move(piece), std::move(box)});
  }
  return AssemblePieces(shape, pieces);
}

// Returns a string that is equal for two leaves only if they are the same, bit for bit.
absl::StatusOr<std::string> Identity(const State& leaf) {
  if (IsBlockMask(leaf)) return Invalid("block masks cannot be merged");
  if (!leaf.is<Tensor>()) return EncodeValue(leaf);
  const auto& tensor = leaf.as<Tensor>();
  if (tensor.shards.size() != 1 || !IsKnown(tensor.dtype))
    return Invalid("it needs one shard and a dtype");
  SK_ASSIGN_OR_RETURN(const std::string bytes, BytesOfPiece(tensor));
  return absl::StrCat(DTypeName(tensor.dtype), ToString(LocalSizes(leaf)), bytes);
}

absl::Status MergeLeaf(State& merged, const ChunkPlan::Leaf& leaf, bool masked) {
  if (leaf.dimension) {
    SK_ASSIGN_OR_RETURN(merged.as<Tensor>(), Concatenate(leaf.nodes, *leaf.dimension, masked));
  } else if (leaf.spec->kind == ChunkSpec::Kind::kReduce) {
    merged = leaf.spec->initial;
    for (const State* node : leaf.nodes) {
      absl::StatusOr<State> next = leaf.spec->reducer(std::move(merged), *node);
      SK_ASSIGN_OR_RETURN(merged, std::move(next));
    }
  } else {
    SK_ASSIGN_OR_RETURN(const std::string first, Identity(merged));
    for (size_t c = 1; c < leaf.nodes.size(); ++c) {
      SK_ASSIGN_OR_RETURN(const std::string other, Identity(*leaf.nodes[c]));
      if (other != first)
        return Invalid("it is replicated, but chunk ", c, " differs from chunk 0");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<State>> SplitIntoChunks(const State& batch, int64_t chunks,
                                                   const ChunkSpec& spec,
                                                   const ChunkOptions& options) {
  SK_ASSIGN_OR_RETURN(const ChunkPlan plan, PlanSplit(batch, chunks, spec, options));
  std::vector<State> pieces(plan.count, batch);
  for (int64_t c = 0; c < plan.count; ++c) {
    SK_RETURN_IF_ERROR(ChangeLeaves(pieces[c], plan, [&](State& node, const ChunkPlan::Leaf& leaf) {
      return leaf.dimension ? KeepChunk(node, *leaf.dimension, c, plan.count, options.masked)
                            : absl::OkStatus();
    }));
  }
  return pieces;
}

absl::StatusOr<State> MergeChunks(const std::vector<State>& chunks, const ChunkSpec& spec,
                                  const ChunkOptions& options) {
  SK_ASSIGN_OR_RETURN(const ChunkPlan plan, PlanMerge(chunks, spec, options));
  State merged = chunks[0];
  SK_RETURN_IF_ERROR(ChangeLeaves(merged, plan, [&](State& node, const ChunkPlan::Leaf& leaf) {
    return MergeLeaf(node, leaf, options.masked);
  }));
  return merged;
}

}  // namespace shardkeep
