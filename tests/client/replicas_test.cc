#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class ReplicasTest : public testing::Test {
 protected:
  Cluster cluster_;
  Job job_{cluster_, 3};
  const std::string path_ = cluster_.Path("step-1");
};

State Loader(int position, float count) {
  return Mapping{{"data", Mapping{{"position", position}, {"count", Floats({count})}}},
                 {"same", 1}};
}

TEST_F(ReplicasTest, CopiesThatDifferDrawAWarningAndTheLowestIsSaved) {
  for (const auto& saved : job_.Save(path_, {Loader(1, 5), Loader(2, 5), Loader(1, 6)})) {
    EXPECT_THAT(Must(saved).warnings,
                ElementsAre(AllOf(HasSubstr("'data.position' on rank 1 is not as on rank 0"),
                                  HasSubstr("'data.count' on rank 2 is not as on rank 0"),
                                  testing::Not(HasSubstr("same")))));
  }
  State state = Must(Read(path_));
  EXPECT_EQ(state["data"]["position"].as<int64_t>(), 1);
  EXPECT_THAT(FloatsOf(state["data"]["count"]), ElementsAre(5));
  // The plan is cached now, and the replicas are still compared.
  EXPECT_THAT(Must(job_.Save(path_, std::vector<State>(3, Loader(1, 5)))[0]).warnings, IsEmpty());
}

TEST_F(ReplicasTest, StrictReplicasPublishNothing) {
  EXPECT_THAT(
      job_.Save(path_, {Loader(1, 5), Loader(1, 5), Loader(2, 5)}, {.strict_replicas = true}),
      Each(Fails(Code::kInvalidArgument, "'data.position' on rank 2")));
  EXPECT_THAT(ReadMetadata(path_), Fails(Code::kNotFound));
}

TEST_F(ReplicasTest, LargeBoxesAreWrittenInPiecesByTheirHolders) {
  Dice dice(2);
  const Array array = Array::Random(DType::kFloat64, {2, 1601, 1003}, dice);
  const std::vector<Box> halves = {{{0, 0, 0}, {2, 1601, 500}}, {{0, 0, 500}, {2, 1601, 503}}};
  std::vector<State> states;
  states.reserve(3);
  for (int r = 0; r < 3; ++r) states.emplace_back(Mapping{{"w", array.Hold(halves, &dice)}});
  for (const auto& saved : job_.Save(path_, states))
    EXPECT_LT(Must(saved).bytes_written, array.bytes.size() * 105 / 300);
  EXPECT_TRUE(array.IsIn(Must(Read(path_))["w"].as<Tensor>()));
}

TEST_F(ReplicasTest, LargeCopiesAreSampledAlwaysAndComparedWholeWhenStrict) {
  Dice dice(3);
  const Array array = Array::Random(DType::kInt64, {1601, 1003}, dice);
  const auto states_with = [&](const Array& third) {
    std::vector<State> states;
    for (const Array* held : {&array, &array, &third}) {
      states.emplace_back(Mapping{{"w", held->Hold({Box::Whole(array.shape)}, &dice)}});
    }
    return states;
  };
  EXPECT_THAT(job_.Save(path_, states_with(array), {.strict_replicas = true}), Each(Ok()));
  EXPECT_THAT(Must(job_.Save(path_, states_with(array))[0]).warnings, IsEmpty());
  Array other = array;
  other.bytes[other.bytes.size() / 2] ^= 1;
  EXPECT_THAT(job_.Save(path_, states_with(other), {.strict_replicas = true}),
              Each(Fails(Code::kInvalidArgument, "'w' on rank 2")));
  // Neither end differs, but half of the tensor does.
  const auto quarter = static_cast<int64_t>(other.bytes.size() / 4);
  std::fill(other.bytes.begin() + quarter - 8192, other.bytes.end() - quarter, '\0');
  EXPECT_THAT(Must(job_.Save(path_, states_with(other))[0]).warnings,
              ElementsAre(HasSubstr("'w' on rank 2 is not as on rank 0")));
}

TEST_F(ReplicasTest, StridesAndPerRankPartsAreNoDifference) {
  Dice dice(1);
  const Array array = Array::Random(DType::kInt16, {5, 7, 3}, dice);
  std::vector<State> states;
  states.reserve(3);
  for (int r = 0; r < 3; ++r) {
    states.emplace_back(
        Mapping{{"w", array.Hold({Box::Whole(array.shape)}, &dice)}, {"own", PerRank(r)}});
  }
  EXPECT_THAT(job_.Save(path_, states, {.strict_replicas = true}), Each(Ok()));
}

}  // namespace
}  // namespace shardkeep
