#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

using Values = Collectives::Values;
using Numbers = std::vector<int64_t>;

Numbers NumbersOf(const Values& values) {
  Numbers numbers;
  for (const State& value : values) numbers.push_back(value.as<int64_t>());
  return numbers;
}

class CollectivesTest : public testing::Test {
 protected:
  template <typename Work>
  auto OnAll(const Work& work) {
    return job_.OnAll([&](int r) { return work(job_.rank(r).collectives(), r); });
  }

  Cluster cluster_;
  Job job_{cluster_, 3};
};

TEST_F(CollectivesTest, ValuesReachTheRightRanks) {
  EXPECT_THAT(OnAll([](Collectives all, int) { return all.Barrier(); }), Each(Ok()));
  EXPECT_THAT(NumbersOf(OnAll([](Collectives all, int r) { return Must(all.Broadcast(r, 2)); })),
              ElementsAre(2, 2, 2));
  EXPECT_THAT(OnAll([](Collectives all, int r) { return NumbersOf(Must(all.Gather(10 + r, 1))); }),
              ElementsAre(IsEmpty(), ElementsAre(10, 11, 12), IsEmpty()));
  EXPECT_THAT(OnAll([](Collectives all, int r) { return NumbersOf(Must(all.AllGather(-r))); }),
              Each(ElementsAre(0, -1, -2)));
  EXPECT_THAT(NumbersOf(OnAll([](Collectives all, int r) {
                return Must(all.Scatter(r == 1 ? Values{7, 8, 9} : Values(), 1));
              })),
              ElementsAre(7, 8, 9));
}

TEST_F(CollectivesTest, ValuesOfManyFlowControlWindowsArriveWhole) {
  const auto value_of = [](int r) { return std::string(5 << 20, static_cast<char>('a' + r)); };
  const auto gathered =
      OnAll([&](Collectives all, int r) { return Must(all.AllGather(Bytes{value_of(r)})); });
  for (const Values& values : gathered) {
    ASSERT_EQ(values.size(), 3);
    for (int r = 0; r < 3; ++r) EXPECT_TRUE(values[r].as<Bytes>().data == value_of(r));
  }
}

TEST_F(CollectivesTest, OnlyTheRootReduces) {
  std::atomic<int> reductions = 0;
  const auto reversed = [&](Values values) {
    ++reductions;
    return Values(values.rbegin(), values.rend());
  };
  EXPECT_THAT(NumbersOf(OnAll([&](Collectives all, int r) {
                return Must(all.ReduceScatter([&] { return State(r); }, reversed));
              })),
              ElementsAre(2, 1, 0));
  EXPECT_EQ(reductions, 1);
}

TEST_F(CollectivesTest, EveryRankThatFailsIsListedAndTheReductionIsSkipped) {
  const auto results = OnAll([](Collectives all, int r) {
    return all.AllReduce(
        [&]() -> absl::StatusOr<State> {
          if (r == 2) throw std::runtime_error("thrown");
          return r == 0 ? absl::NotFoundError("no data") : absl::StatusOr<State>(1);
        },
        [](const Values&) {
          ADD_FAILURE() << "it reduced";
          return State();
        });
  });
  EXPECT_THAT(results, Each(Fails(Code::kNotFound, "on rank 0: no data", "on rank 2: ", "thrown")));
  const std::vector<Failure> failures = FailuresOf(results[1].status());
  ASSERT_THAT(failures, SizeIs(2));
  EXPECT_THAT(failures[1].ranks, ElementsAre(2));
  EXPECT_THAT(OnAll([](Collectives all, int) { return all.Barrier(); }), Each(Ok()));
}

TEST_F(CollectivesTest, DifferentOperationsGiveAnError) {
  EXPECT_THAT(OnAll([](Collectives all, int r) {
                return r == 1 ? all.AllGather(1).status() : all.Barrier();
              }),
              Each(Fails(Code::kInvalidArgument, "barrier", "all_gather")));
  EXPECT_THAT(OnAll([](Collectives all, int r) { return all.Broadcast(1, r % 2); }),
              Each(Fails(Code::kInvalidArgument)));
}

TEST_F(CollectivesTest, BadValuesAreRefusedOnAllRanks) {
  EXPECT_THAT(OnAll([](Collectives all, int r) {
                return all.Gather(Bytes{std::string(r == 1 ? 17 << 20 : 0, 'x')});
              }),
              Each(Fails(Code::kResourceExhausted, "rank 1", "exceed the limit")));
  EXPECT_THAT(OnAll([](Collectives all, int) { return all.Broadcast(Floats({1})); }),
              Each(Fails(Code::kInvalidArgument, "no tensor")));
  EXPECT_THAT(OnAll([](Collectives all, int) {
                return all.Scatter({1, 2});
              }),
              Each(Fails(Code::kInvalidArgument, "2 values for 3 ranks")));
}

TEST_F(CollectivesTest, KeysThatDifferAreNamedWithTheirRanks) {
  const std::vector<std::vector<Key>> keys = {{"a", "b", 3}, {"b", "a", "3"}, {3, "b", "a"}};
  EXPECT_THAT(OnAll([&](Collectives all, int r) { return all.CheckSameKeys(keys[r / 2 * 2]); }),
              Each(Ok()));
  EXPECT_THAT(OnAll([&](Collectives all, int r) { return all.CheckSameKeys(keys[r]); }),
              Each(Fails(Code::kFailedPrecondition, "'3' is missing on ranks 0, 2",
                         "3 is missing on rank 1")));
}

TEST(LoneCollectives, RunWithNoCoordinator) {
  EXPECT_THAT(NumbersOf(Must(Collectives().AllGather(4))), ElementsAre(4));
  EXPECT_THAT(Collectives().CheckSameKeys({"a"}), Ok());
  EXPECT_THAT(Collectives().Broadcast(1, 1), Fails(Code::kInvalidArgument, "root 1"));
}

}  // namespace
}  // namespace shardkeep
