// Pairs specs with leaves, checks them, and settles the number of chunks.
#include <map>

#include "absl/strings/str_join.h"
#include "client/microbatch/leaves.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/dtype.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

using SpecKind = ChunkSpec::Kind;

std::string KeyText(const Key& key) {
  const auto* name = std::get_if<std::string>(&key);
  return name != nullptr ? *name : absl::StrCat(std::get<int64_t>(key));
}

std::string Under(const std::string& name, const Key& key) {
  return absl::StrCat(name, name.empty() ? "" : ".", KeyText(key));
}

absl::Status AtLeaf(const std::string& name, const absl::Status& status) {
  return Annotate(status, name.empty() ? "the root" : Quoted(name));
}

std::vector<Key> KeysOf(const State& container) {
  std::vector<Key> keys;
  if (const std::vector<State>* items = ItemsOf(container)) {
    for (size_t i = 0; i < items->size(); ++i) keys.emplace_back(i);
  } else {
    for (const auto& [key, child] : container.as<Mapping>()) keys.push_back(key);
  }
  return keys;
}

// Pairs each leaf under `nodes` with its spec, and appends it to `plan`. `nodes` holds the node at
// the same path in each tree: one node for a split, and one for each chunk for a merge.
absl::Status Pair(const std::string& name, size_t depth, std::vector<const State*> nodes,
                  const ChunkSpec& spec, ChunkPlan& plan) {
  SK_RETURN_IF_ERROR(AtLeaf(name, CheckLimit(depth, kMaxNesting, "levels of nesting")));
  const State& first = *nodes[0];
  const std::vector<Key> keys = IsBatchLeaf(first) ? std::vector<Key>() : KeysOf(first);
  for (size_t c = 1; c < nodes.size(); ++c) {
    const State& other = *nodes[c];
    const bool alike =
        IsBatchLeaf(first) || IsBatchLeaf(other)
            ? IsBatchLeaf(first) == IsBatchLeaf(other)
            : first.is<Mapping>() == other.is<Mapping>() && KeysOf(other).size() == keys.size();
    if (!alike) return AtLeaf(name, Invalid("chunk ", c, " is not structured as chunk 0 is"));
  }
  if (IsBatchLeaf(first)) {
    if (spec.kind == SpecKind::kTree)
      return AtLeaf(name, Invalid("it is a leaf, but its spec is not"));
    plan.leaves.push_back({name, std::move(nodes), &spec});
    return absl::OkStatus();
  }
  if (spec.keys.size() != spec.children.size())
    return AtLeaf(name, Invalid("its spec is malformed"));
  std::map<Key, const ChunkSpec*> specs;
  for (size_t i = 0; i < spec.keys.size(); ++i) specs[spec.keys[i]] = &spec.children[i];
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::string child = Under(name, keys[i]);
    std::vector<const State*> children;
    for (const State* node : nodes) {
      children.push_back(node->is<Mapping>() ? node->Find(keys[i]) : &(*ItemsOf(*node))[i]);
      if (children.back() == nullptr)
        return AtLeaf(child, Invalid("chunk ", children.size() - 1, " lacks it"));
    }
    const auto own = specs.extract(keys[i]);
    if (spec.kind == SpecKind::kTree && own.empty())
      return AtLeaf(child, Invalid("it has no spec"));
    SK_RETURN_IF_ERROR(
        Pair(child, depth + 1, std::move(children), own ? *own.mapped() : spec, plan));
  }
  if (specs.empty()) return absl::OkStatus();
  return AtLeaf(Under(name, specs.begin()->first), Invalid("it has a spec, but no value"));
}

absl::Status CheckOneShard(const State& node) {
  if (!node.is<Tensor>()) return Invalid("it is not a tensor, so it has no dimension to go by");
  const auto& tensor = node.as<Tensor>();
  if (tensor.shards.size() != 1)
    return Invalid("it has ", tensor.shards.size(), " shards, not one");
  if (!IsKnown(tensor.dtype)) return Invalid("its dtype is unknown");
  return CheckShape(LocalSizes(node), ElementBytes(tensor.dtype));
}

absl::StatusOr<int> DimensionOf(const State& node, int given) {
  SK_RETURN_IF_ERROR(CheckOneShard(node));
  const auto count = static_cast<int>(LocalSizes(node).size());
  if (given >= -count && given < count) return (given + count) % count;
  return Invalid("the shape ", ToString(LocalSizes(node)), " has no dimension ", given);
}

absl::StatusOr<int64_t> BatchOfMask(const State& mask) {
  std::optional<int64_t> batch;
  for (const auto& [key, table] : mask.as<Mapping>()) {
    if (!table.is<Tensor>()) continue;
    SK_RETURN_IF_ERROR(DimensionOf(table, 0).status());
    if (batch && *batch != LocalSizes(table)[0]) return Invalid("its tables differ in batch size");
    batch = LocalSizes(table)[0];
  }
  const State* offset = mask.Find("batch_offset");
  if (offset != nullptr && !offset->is<int64_t>()) return Invalid("its batch_offset is no integer");
  if (!batch) return Invalid("it has no block table");
  return *batch;
}

absl::Status PlanLeafSplit(ChunkPlan::Leaf& leaf, bool masked, int64_t& count) {
  const State& node = *leaf.nodes[0];
  const ChunkSpec& spec = *leaf.spec;
  if (spec.kind == SpecKind::kReduce) return Invalid("a reducer cannot split it");
  if (spec.kind == SpecKind::kReplicate ||
      (spec.kind == SpecKind::kDefault && !node.is<Tensor>() && !IsBlockMask(node))) {
    return absl::OkStatus();
  }
  int64_t extent = 0;
  if (IsBlockMask(node)) {
    if (spec.dimension != 0) return Invalid("a block mask splits only along dimension 0");
    SK_ASSIGN_OR_RETURN(extent, BatchOfMask(node));
    if (extent == 1) return absl::OkStatus();
    if (!masked) leaf.dimension = 0;
  } else {
    SK_ASSIGN_OR_RETURN(const int dimension, DimensionOf(node, spec.dimension));
    leaf.dimension = dimension;
    extent = LocalSizes(node)[dimension];
  }
  if (extent == 0) return Invalid("its dimension ", spec.dimension, " is empty");
  count = std::min(count, extent);
  return absl::OkStatus();
}

absl::Status PlanLeafMerge(ChunkPlan::Leaf& leaf, bool masked) {
  if (leaf.spec->kind == SpecKind::kReplicate || leaf.spec->kind == SpecKind::kReduce)
    return absl::OkStatus();
  const State& first = *leaf.nodes[0];
  SK_ASSIGN_OR_RETURN(const int dimension, DimensionOf(first, leaf.spec->dimension));
  leaf.dimension = dimension;
  const auto describe = [](const State& node) {
    return absl::StrCat(DTypeName(node.as<Tensor>().dtype), " ", ToString(LocalSizes(node)));
  };
  for (size_t c = 1; c < leaf.nodes.size(); ++c) {
    const State& other = *leaf.nodes[c];
    SK_RETURN_IF_ERROR(Annotate(DimensionOf(other, dimension).status(), absl::StrCat("chunk ", c)));
    Dims sizes = LocalSizes(other);
    if (!masked) sizes[dimension] = LocalSizes(first)[dimension];
    if (sizes != LocalSizes(first) || other.as<Tensor>().dtype != first.as<Tensor>().dtype)
      return Invalid("chunk 0 is ", describe(first), ", but chunk ", c, " is ", describe(other));
  }
  return absl::OkStatus();
}

}  // namespace

ChunkSpec ChunkSpec::Tree(std::vector<std::pair<Key, ChunkSpec>> children) {
  ChunkSpec tree{Kind::kTree};
  for (std::pair<Key, ChunkSpec>& child : children) {
    tree.keys.push_back(std::move(child.first));
    tree.children.push_back(std::move(child.second));
  }
  return tree;
}

Box ChunkBox(const Dims& sizes, int dimension, int64_t index, int64_t count) {
  const int64_t shortest = sizes[dimension] / count;
  const int64_t longer = sizes[dimension] % count;
  Box box = Box::Whole(sizes);
  box.offsets[dimension] = index * shortest + std::min(index, longer);
  box.sizes[dimension] = shortest + (index < longer ? 1 : 0);
  return box;
}

absl::StatusOr<ChunkPlan> PlanSplit(const State& batch, int64_t chunks, const ChunkSpec& spec,
                                    const ChunkOptions& options) {
  if (chunks < 1) return Invalid("the number of chunks is ", chunks, ", and must be at least 1");
  ChunkPlan plan{chunks};
  SK_RETURN_IF_ERROR(Pair("", 0, {&batch}, spec, plan));
  for (ChunkPlan::Leaf& leaf : plan.leaves)
    SK_RETURN_IF_ERROR(AtLeaf(leaf.name, PlanLeafSplit(leaf, options.masked, plan.count)));
  SK_RETURN_IF_ERROR(CheckLimit(plan.count, kMaxChunks, "chunks"));
  return plan;
}

absl::StatusOr<ChunkPlan> PlanMerge(const std::vector<State>& chunks, const ChunkSpec& spec,
                                    const ChunkOptions& options) {
  if (chunks.empty()) return Invalid("there is no chunk to merge");
  ChunkPlan plan{std::ssize(chunks)};
  std::vector<const State*> roots;
  roots.reserve(chunks.size());
  for (const State& chunk : chunks) roots.push_back(&chunk);
  SK_RETURN_IF_ERROR(Pair("", 0, std::move(roots), spec, plan));
  for (ChunkPlan::Leaf& leaf : plan.leaves)
    SK_RETURN_IF_ERROR(AtLeaf(leaf.name, PlanLeafMerge(leaf, options.masked)));
  return plan;
}

}  // namespace shardkeep
