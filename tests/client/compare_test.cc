#include "shardkeep/compare.h"

#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class CompareTest : public testing::Test {
 protected:
  // Saves the array as "w", cut at random among `world_size` ranks.
  void SaveCut(const std::string& path, const Array& array, int world_size, Dice& dice) {
    std::vector<std::vector<Box>> boxes(world_size);
    for (const Box& box : RandomTiling(array.shape, 2 * int64_t{world_size}, dice)) {
      boxes[dice.Roll(0, world_size - 1)].push_back(box);
    }
    std::vector<State> states(world_size);
    for (int rank = 0; rank < world_size; ++rank) states[rank]["w"] = array.Hold(boxes[rank]);
    Must(Job(cluster_, world_size).Save(path, states)[0]);
  }

  CompareReport CompareContents() { return Must(Compare(a_, b_, {.contents = true})); }

  Cluster cluster_;
  const std::string a_ = cluster_.Path("a");
  const std::string b_ = cluster_.Path("b");
};

TEST_F(CompareTest, AnyTwoLayoutsGiveWhatAPlainLoopGives) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Dice dice(seed);
    const Dims shape = {dice.Roll(1, 9), dice.Roll(1, 40), dice.Roll(1, 30)};
    const Array a = Array::Random(DType::kUInt8, shape, dice);
    Array b = a;
    uint64_t differing = 0;
    int largest = 0;
    for (size_t i = 0; i < a.bytes.size(); ++i) {
      if (seed > 0 && dice.OneIn(500)) b.bytes[i] = dice.Bytes(1)[0];
      differing += a.bytes[i] != b.bytes[i];
      largest = std::max(
          largest, std::abs(static_cast<uint8_t>(a.bytes[i]) - static_cast<uint8_t>(b.bytes[i])));
    }
    SaveCut(a_, a, static_cast<int>(dice.Roll(1, 4)), dice);
    SaveCut(b_, b, static_cast<int>(dice.Roll(1, 4)), dice);
    const ComparedName w = CompareContents().names.at(0);
    const ContentComparison contents = w.contents.value_or(ContentComparison());
    EXPECT_EQ(w.alike(), differing == 0);
    EXPECT_EQ(contents.elements, a.bytes.size());
    EXPECT_EQ(contents.differing_elements, differing);
    EXPECT_EQ(contents.max_abs_difference(), largest);
  }
}

TEST_F(CompareTest, ATensorLargerThanTheBuffersIsReadOnce) {
  const Dims shape = {3, 1001, 3001};
  std::vector<double> wide(Volume(shape), 1);
  std::vector<float> narrow(Volume(shape), 1);
  // These are the first and the last element, and the two around the end of the first 64 MiB.
  for (size_t i : {size_t{0}, size_t{(8 << 20) - 1}, size_t{8 << 20}}) narrow[i] = 2;
  narrow.back() = -4;
  SaveAlone(cluster_, a_, Mapping{{"w", Tensor::View(DType::kFloat64, shape, wide.data())}});
  SaveAlone(cluster_, b_, Mapping{{"w", Tensor::View(DType::kFloat32, shape, narrow.data())}});
  const CompareReport report = CompareContents();
  const ContentComparison contents = report.names.at(0).contents.value_or(ContentComparison());
  EXPECT_EQ(contents.differing_elements, 4);
  EXPECT_EQ(contents.max_abs_difference(), 5);
  const uint64_t stored_bytes = wide.size() * (sizeof(double) + sizeof(float));
  EXPECT_GE(report.bytes_read, stored_bytes);
  EXPECT_LT(report.bytes_read, stored_bytes + stored_bytes / 100);
}

TEST_F(CompareTest, EveryDTypeNoticesOneChangedElement) {
  State a;
  State b;
  for (int d = 0; d <= static_cast<int>(DType::kUInt7); ++d) {
    const auto dtype = static_cast<DType>(d);
    Array array{dtype, {3}, std::string(3 * ElementBytes(dtype), '\0')};
    a[d] = array.HoldWhole();
    array.bytes.back() = 1;
    b[d] = array.HoldWhole();
  }
  SaveAlone(cluster_, a_, a);
  SaveAlone(cluster_, b_, b);
  const CompareReport report = CompareContents();
  EXPECT_THAT(report.names, SizeIs(a.as<Mapping>().size()));
  for (const ComparedName& one : report.names) {
    EXPECT_EQ(one.contents.value_or(ContentComparison()).differing_elements, 1)
        << one.a_type.value_or("");
  }
}

TEST_F(CompareTest, PerRankPartsAreComparedRankByRank) {
  const auto own = [](int seed, const std::vector<float>& numbers) {
    return State(Mapping{{"seed", PerRank(seed)}, {"state", PerRank(Floats(numbers))}});
  };
  Must(Job(cluster_, 3).Save(a_, {own(0, {1}), own(1, {1, 2}), own(2, {5, 5})})[0]);
  Must(Job(cluster_, 4).Save(b_, {own(0, {1, 2}), own(7, {1, 2}), own(2, {5, 8}), own(3, {1})})[0]);
  const CompareReport report = CompareContents();
  const ContentComparison seed = report.names.at(0).contents.value_or(ContentComparison());
  EXPECT_THAT(seed.differing_ranks, ElementsAre(1));
  EXPECT_THAT(seed.unmatched_ranks, ElementsAre(3));
  EXPECT_EQ(seed.a_value + " " + seed.b_value, "1 7");
  const ContentComparison state = report.names.at(1).contents.value_or(ContentComparison());
  EXPECT_THAT(state.differing_ranks, ElementsAre(0, 2));
  EXPECT_EQ(state.max_abs_difference(), 3);
  const CompareReport same = Must(Compare(b_, b_, {.contents = true}));
  for (const ComparedName& one : same.names) EXPECT_TRUE(one.alike()) << one.name;
}

TEST_F(CompareTest, DamageIsAnErrorAndNotADifference) {
  SaveAlone(cluster_, a_, Mapping{{"w", Floats({1, 2})}});
  SaveAlone(cluster_, b_, Mapping{{"w", Floats({1, 2})}});
  FlipBits(ShardFilesUnder(b_)[0], 4096, 1);
  EXPECT_THAT(Compare(a_, b_, {.contents = true}), Fails(Code::kDataLoss, b_, "'w'"));
  EXPECT_THAT(Compare(a_, b_), Ok());
}

}  // namespace
}  // namespace shardkeep
