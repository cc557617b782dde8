// Binds the collectives, and the planners for micro-batches and for sharded optimizer state.
#include "client/python/native/call.h"
#include "common/base/status.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT
using Values = Collectives::Values;

absl::StatusOr<State> AsState(absl::StatusOr<Values> values) {
  SK_RETURN_IF_ERROR(values.status());
  return State(List{*std::move(values)});
}

// `compute` and `reduce` return trees. If the operation needs a tree for each rank, they return a
// list of trees.
nb::object Collect(Connection* connection, const std::string& operation,
                   const nb::callable& compute, nb::handle reduce, int root) {
  Call call(connection);
  Collectives all = connection != nullptr ? connection->client.collectives() : Collectives();
  const auto one = [&]() -> absl::StatusOr<State> {
    State value;
    SK_RETURN_IF_ERROR(call.CallBack([&] { value = ToState(compute()); }));
    return value;
  };
  const auto reduced = [&](Values values) -> absl::StatusOr<State> {
    State value = List{std::move(values)};
    SK_RETURN_IF_ERROR(call.CallBack([&] { value = ToState(reduce(FromState(value))); }));
    return value;
  };
  const auto items = [](absl::StatusOr<State> list) -> absl::StatusOr<Values> {
    SK_RETURN_IF_ERROR(list.status());
    return std::move(list->as<List>().items);
  };
  return FromState(call.Run([&]() -> absl::StatusOr<State> {
    if (operation == "broadcast") return all.BroadcastFrom(one, root);
    if (operation == "gather") return AsState(all.GatherFrom(one, root));
    if (operation == "all_gather") return AsState(all.AllGatherFrom(one));
    if (operation == "scatter") return all.ScatterFrom([&] { return items(one()); }, root);
    if (operation == "all_reduce") return all.AllReduce(one, reduced, root);
    if (operation == "reduce_scatter")
      return all.ReduceScatter(
          one, [&](Values values) { return items(reduced(std::move(values))); }, root);
    SK_RETURN_IF_ERROR(all.Barrier());
    return State();
  }));
}

void CheckKeys(Connection* connection, const nb::list& keys) {
  std::vector<Key> converted;
  for (const nb::handle key : keys) converted.push_back(ToKey(key));
  Collectives all = connection != nullptr ? connection->client.collectives() : Collectives();
  Call(connection).Run([&] { return all.CheckSameKeys(converted); });
}

template <typename T>
T OrValueError(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::invalid_argument(std::string(result.status().message()));
  return *std::move(result);
}

// Python encodes a spec as follows: None is the default, an int is the dimension to split, a string
// means replication, a tuple (n,) names reducer number n, and a dict holds the specs of children.
ChunkSpec ToSpec(nb::handle spec) {
  if (spec.is_none()) return {};
  if (nb::isinstance<nb::int_>(spec)) return ChunkSpec::Split(nb::cast<int>(spec));
  if (nb::isinstance<nb::str>(spec)) return ChunkSpec::Replicate();
  if (nb::isinstance<nb::tuple>(spec))
    return ChunkSpec::Reduce(nb::cast<int64_t>(spec[0]), nullptr);
  std::vector<std::pair<Key, ChunkSpec>> children;
  for (const auto [key, child] : nb::cast<nb::dict>(spec))
    children.emplace_back(ToKey(key), ToSpec(child));
  return ChunkSpec::Tree(std::move(children));
}

// Python finds its leaves again by their tags; a block mask has that tag on its entry "leaf".
nb::tuple FromPlan(const ChunkPlan& plan) {
  nb::list leaves;
  for (const ChunkPlan::Leaf& leaf : plan.leaves) {
    nb::list tags;
    for (const State* node : leaf.nodes)
      tags.append((node->is<Mapping>() ? node->Find("leaf") : node)->tag());
    leaves.append(nb::make_tuple(leaf.name, tags, leaf.dimension, FromState(leaf.spec->initial)));
  }
  return nb::make_tuple(plan.count, leaves);
}

nb::tuple CutOptimizer(nb::handle shape, nb::handle parameter_shape, nb::handle offsets,
                       nb::handle sizes, int ranks) {
  OptimizerCut cut{0, ranks, {{"", {ToDims(parameter_shape), {ToDims(offsets), ToDims(sizes)}}}}};
  const Dims dims = ToDims(shape);
  OptimizerPart part;
  nb::list boxes;
  for (; cut.group_rank < ranks && !part.whole; ++cut.group_rank) {
    part = OrValueError(CutOptimizerTensor(cut, "", dims));
    if (!part.whole)
      boxes.append(nb::make_tuple(FromDims(part.box.offsets), FromDims(part.box.sizes)));
  }
  return nb::make_tuple(nb::make_tuple(FromDims(part.slice.offsets), FromDims(part.slice.sizes)),
                        boxes);
}

}  // namespace

void BindParts(nb::module_& module) {
  module.def("collect", &Collect, "client"_a.none(), "operation"_a, "compute"_a, "reduce"_a.none(),
             "root"_a);
  module.def("check_same_keys", &CheckKeys, "client"_a.none(), "keys"_a);
  module.def("cut_optimizer_tensor", &CutOptimizer);
  module.attr("BLOCK_MASK_TAG") = kBlockMaskTag;
  module.def(
      "plan_split",
      [](nb::handle batch, int64_t chunks, nb::handle spec, bool masked) {
        const State state = ToState(batch);
        const ChunkSpec tree = ToSpec(spec);
        return FromPlan(OrValueError(PlanSplit(state, chunks, tree, {masked})));
      },
      "batch"_a, "chunks"_a, "spec"_a.none(), "masked"_a);
  module.def(
      "plan_merge",
      [](nb::handle chunks, nb::handle spec, bool masked) {
        const State states = ToState(chunks);
        const ChunkSpec tree = ToSpec(spec);
        return FromPlan(OrValueError(PlanMerge(states.as<List>().items, tree, {masked})));
      },
      "chunks"_a, "spec"_a.none(), "masked"_a);
  module.def("chunk_range", [](int64_t extent, int64_t index, int64_t count) {
    const Box box = ChunkBox({extent}, 0, index, count);
    return std::pair(box.offsets[0], box.sizes[0]);
  });
}

}  // namespace shardkeep::python
