#include "common/base/random_id.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

TEST(ShardedOptimizer, EachRankGetsItsRowsOfItsTensorParallelSlice) {
  Cluster cluster;
  const std::string path = cluster.Path("step-1");
  Dice dice(1);
  const Array moment = Array::Random(DType::kFloat32, {5, 6}, dice);
  const Array factor = Array::Random(DType::kFloat32, {5, 1}, dice);
  State saved = Mapping{{"optim.other", Floats({1, 2})}};
  saved["optim"]["state"]["w"] = Mapping{
      {"moment", moment.HoldWhole()}, {"factor", factor.HoldWhole()}, {"step", Floats({3})}};
  saved["optim"]["lr"] = 0.5;
  SaveAlone(cluster, path, saved);

  // The data-parallel groups are {0, 2} and {1, 3}.
  const std::string launch = RandomId();
  std::vector<State> states = Job(cluster, 4).OnAll([&](int r) {
    Client client = Must(Client::Connect({cluster.address(), r, 4, launch}));
    const OptimizerCut cut{r / 2, 2, {{"w", {{5, 6}, {{0, int64_t{3} * (r % 2)}, {5, 3}}}}}};
    EXPECT_THAT(Must(LoadShardedOptimizer(client, path, "absent", cut)).as<Mapping>(), IsEmpty());
    return Must(LoadShardedOptimizer(client, path, "optim", cut));
  });
  const std::vector<Box> boxes = {
      {{0, 0}, {3, 3}}, {{0, 3}, {3, 3}}, {{3, 0}, {2, 3}}, {{3, 3}, {2, 3}}};
  for (int r = 0; r < 4; ++r) {
    ASSERT_THAT(states[r].as<Mapping>(), SizeIs(1));
    State& state = states[r]["optim"]["state"]["w"];
    EXPECT_EQ(state["moment"].as<Tensor>().shards[0].box, boxes[r]);
    EXPECT_TRUE(moment.IsIn(state["moment"].as<Tensor>()));
    EXPECT_EQ(state["factor"].as<Tensor>().shards[0].box.sizes, (Dims{r < 2 ? 3 : 2, 1}));
    EXPECT_TRUE(factor.IsIn(state["factor"].as<Tensor>()));
    EXPECT_THAT(FloatsOf(state["step"]), ElementsAre(3));
    EXPECT_EQ(states[r]["optim"]["lr"].as<double>(), 0.5);
  }
}

TEST(ShardedOptimizer, ABadCutIsRefused) {
  EXPECT_THAT(CutOptimizerTensor({2, 2}, "w", {4}), Fails(Code::kInvalidArgument, "rank 2"));
  EXPECT_THAT(CutOptimizerTensor({0, 2, {{"w", {{4}, {{2}, {3}}}}}}, "w", {4}),
              Fails(Code::kInvalidArgument, "the slice of 'w'"));
}

}  // namespace
}  // namespace shardkeep
