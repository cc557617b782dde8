// Saves random layouts, loads them into other random layouts, and compares the result with the
// whole tensor.
#include "tests/support/cluster.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

std::vector<Array> RandomArrays(Dice& dice) {
  std::vector<Array> arrays;
  for (int64_t left = dice.Roll(1, 6); left > 0; --left) {
    if (!arrays.empty() && dice.OneIn(3)) {
      arrays.push_back(Array::Random(arrays.back().dtype, arrays.back().shape, dice));
      continue;
    }
    const auto dtype = static_cast<DType>(
        dice.Roll(0, static_cast<int64_t>(dice.OneIn(2) ? DType::kUInt8 : DType::kUInt7)));
    Dims shape(dice.Roll(0, 4));
    for (int64_t& size : shape) size = dice.OneIn(25) ? 0 : dice.Roll(1, 9);
    // Make some tensors span several checksum blocks and several buffers.
    if (!shape.empty() && dice.OneIn(5)) {
      shape[dice.Roll(0, std::ssize(shape) - 1)] *=
          dice.Roll(1, 1'200'000 / std::max<int64_t>(Volume(shape) * ElementBytes(dtype), 100));
    }
    arrays.push_back(Array::Random(dtype, shape, dice));
  }
  return arrays;
}

// Gives each box of a random tiling to one rank or to several. A rank with no box may lack the key,
// or have an empty shard. Neighbouring tensors with the same shape are often laid out alike, as a
// model's layers are.
std::vector<State> Spread(const std::vector<Array>& arrays, int world_size, bool blank,
                          Dice& dice) {
  std::vector<State> states(world_size, Mapping());
  std::vector<std::vector<Box>> held;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Array& array = arrays[i];
    if (i == 0 || array.shape != arrays[i - 1].shape || dice.OneIn(4)) {
      held.assign(world_size, {});
      for (const Box& box : RandomTiling(array.shape, dice.Roll(1, 8), dice)) {
        const int64_t owner = dice.Roll(0, world_size - 1);
        for (int r = 0; r < world_size; ++r) {
          if (r == owner || dice.OneIn(3)) held[r].push_back(box);
        }
      }
    }
    for (int r = 0; r < world_size; ++r) {
      std::vector<Box> boxes = held[r];
      if (boxes.empty() && r > 0 && dice.OneIn(2)) continue;
      if (!array.shape.empty() && dice.OneIn(4))
        boxes.push_back({array.shape, Dims(array.shape.size(), 0)});
      Dice* scramble = dice.OneIn(2) ? &dice : nullptr;
      states[r][i % 2 == 0 ? "model" : "optimizer"][i] =
          blank ? array.Blank(boxes, scramble) : array.Hold(boxes, scramble);
    }
  }
  return states;
}

void ExpectArrays(const std::vector<Array>& arrays, const State& state) {
  for (const auto& [name, section] : state.as<Mapping>()) {
    for (const auto& [key, node] : section.as<Mapping>()) {
      const int64_t i = std::get<int64_t>(key);
      EXPECT_TRUE(arrays.at(i).IsIn(node.as<Tensor>()))
          << "tensor " << i << " " << ToString(arrays[i].shape);
    }
  }
}

TEST(Reshard, AnyLayoutLoadsIntoAnyOther) {
  Cluster cluster;
  const std::string path = cluster.Path("checkpoint");
  ForEachSeed(200, [&](uint64_t seed) {
    Dice dice(seed);
    const std::vector<Array> arrays = RandomArrays(dice);

    const auto savers = static_cast<int>(dice.Roll(1, 5));
    const std::vector<State> states = Spread(arrays, savers, false, dice);
    const SaveOptions options{.dedup_to_lowest_rank = dice.OneIn(4)};
    const bool async = dice.OneIn(2);
    Job job(cluster, savers);
    ASSERT_THAT(job.OnAll([&](int r) {
      return async ? job.rank(r).AsyncSave(path, states[r], options).committed.get()
                   : job.rank(r).Save(path, states[r], options);
    }),
                Each(Ok()));
    ASSERT_THAT(Must(Verify(path)).problems, IsEmpty());

    const auto loaders = static_cast<int>(dice.Roll(1, 5));
    std::vector<State> targets = Spread(arrays, loaders, true, dice);
    ASSERT_THAT(Job(cluster, loaders).Load(path, targets), Each(Ok()));
    for (const State& target : targets) ExpectArrays(arrays, target);

    State alone = Spread(arrays, 2, true, dice)[0];
    ASSERT_THAT(Load(path, alone), Ok());
    ExpectArrays(arrays, alone);
    ASSERT_THAT(Must(ReadMetadata(path)).entries, SizeIs(arrays.size()));
    ExpectArrays(arrays, Must(Read(path)));
  });
}

}  // namespace
}  // namespace shardkeep
