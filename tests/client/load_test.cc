#include <bit>
#include <cmath>
#include <cstring>

#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class LoadTest : public testing::Test {
 protected:
  // Saves `numbers` and loads them as another dtype.
  template <typename To, typename From>
  std::vector<To> Cast(DType from, DType to, std::vector<From> numbers) {
    const Dims shape = {std::ssize(numbers)};
    SaveAlone(cluster_, path_, Mapping{{"w", Tensor::View(from, shape, numbers.data())}});
    std::vector<To> cast(numbers.size());
    State target = Mapping{{"w", Tensor::View(to, shape, cast.data())}};
    report_ = Must(Load(path_, target));
    return cast;
  }

  Cluster cluster_;
  const std::string path_ = cluster_.Path("step-1");
  LoadReport report_;
};

TEST_F(LoadTest, AllMissingAndAllUnusedKeysAreNamed) {
  SaveAlone(cluster_, path_, Mapping{{"a", Floats({1})}, {"b", 2}});
  std::vector<State> targets = {Mapping{{"x", Floats({0})}}, Mapping{{"y", None()}}};
  EXPECT_THAT(Job(cluster_, 2).Load(path_, targets),
              Each(Fails(Code::kInvalidArgument, "'x', 'y'", "Saved but not wanted: 'a', 'b'")));
}

TEST_F(LoadTest, AllMisfitsAreNamedAndNoTargetIsTouched) {
  SaveAlone(cluster_, path_,
            Mapping{{"a", Floats({1})},
                    {"b", Floats({1})},
                    {"c", Floats({1})},
                    {"d", 1},
                    {"e", Floats({1})}});
  std::vector<State> targets = {Mapping{{"a", Floats({7})}},
                                Mapping{{"b", Floats({0, 0})},
                                        {"c", Must(Tensor::Allocate(DType::kInt32, {1}))},
                                        {"d", Floats({0})},
                                        {"e", Must(Tensor::Allocate(DType::kFloat32, {}))}}};
  EXPECT_THAT(Job(cluster_, 2).Load(path_, targets, {.allow_partial = true}),
              Each(Fails(Code::kInvalidArgument,
                         "'b' was saved as float32 [1] but is wanted as float32 [2]",
                         "'c' was saved as float32 [1] but is wanted as int32 [1]",
                         "'d' was saved as a value", "'e'")));
  EXPECT_THAT(FloatsOf(targets[0]["a"]), ElementsAre(7));
}

TEST_F(LoadTest, APartialLoadReportsWhatItDid) {
  SaveAlone(cluster_, path_, Mapping{{"a", Floats({1})}, {"b", 2}, {"c", 3}});
  std::vector<State> targets = {Mapping{{"a", Floats({0})}, {"new", Floats({7})}},
                                Mapping{{"b", None()}}};
  const LoadReport report = Must(Job(cluster_, 2).Load(path_, targets, {.allow_partial = true})[0]);
  EXPECT_THAT(report.loaded, ElementsAre("a"));
  EXPECT_THAT(report.missing, ElementsAre("new"));
  EXPECT_THAT(report.unused, ElementsAre("c"));
  EXPECT_THAT(FloatsOf(targets[0]["new"]), ElementsAre(7));
  EXPECT_EQ(targets[1]["b"].as<int64_t>(), 2);
}

TEST_F(LoadTest, ReadingOneRowReadsOnlyItsBlock) {
  Dice dice(1);
  const Array array = Array::Random(DType::kFloat32, {256, 256}, dice);
  SaveAlone(cluster_, path_, Mapping{{"w", array.HoldWhole()}});
  Job job(cluster_, 1);
  std::vector<State> targets = {Mapping{{"w", array.Blank({{{100, 0}, {1, 256}}})}}};
  EXPECT_EQ(Must(job.Load(path_, targets)[0]).bytes_read, 64 << 10);
  EXPECT_TRUE(array.IsIn(targets[0]["w"].as<Tensor>()));
  // The load has read one block, and the five checksums of the block table.
  EXPECT_EQ(job.storage(0).bytes_read(), (64 << 10) + 5 * 4);
}

TEST_F(LoadTest, ReadingAColumnOfWideRowsSkipsTheBlocksBetween) {
  Dice dice(1);
  const Array array = Array::Random(DType::kFloat32, {4, 1 << 16}, dice);
  SaveAlone(cluster_, path_, Mapping{{"w", array.HoldWhole()}});
  State target = Mapping{{"w", array.Blank({{{0, 20'000}, {4, 10}}})}};
  EXPECT_EQ(Must(Load(path_, target)).bytes_read, 4 * (64 << 10));
  EXPECT_TRUE(array.IsIn(target["w"].as<Tensor>()));
}

TEST_F(LoadTest, CastsRoundToNearestEven) {
  EXPECT_THAT(Cast<uint16_t>(DType::kFloat32, DType::kFloat16,
                             std::vector{1.0F, -2.0F, 65504.0F, 2049.0F, 2051.0F, 0x1p-24F,
                                         0x1p-25F, 0x1.8p-24F, -0.0F, INFINITY}),
              ElementsAre(0x3c00, 0xc000, 0x7bff, 0x6800, 0x6802, 1, 0, 2, 0x8000, 0x7c00));
  EXPECT_THAT(report_.warnings, IsEmpty());
  EXPECT_THAT(
      Cast<uint16_t>(DType::kFloat64, DType::kBFloat16, std::vector{1.0, 257.0, 259.0, -0.5}),
      ElementsAre(0x3f80, 0x4380, 0x4382, 0xbf00));
  EXPECT_THAT(
      Cast<double>(DType::kFloat16, DType::kFloat64, std::vector<uint16_t>{0x3555, 0x8001, 0xfc00}),
      ElementsAre(0x1.554p-2, -0x1p-24, -INFINITY));
}

TEST_F(LoadTest, EverySixteenBitNumberSurvivesAWideningAndBack) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const auto& [dtype, infinity] :
       {std::pair(DType::kFloat16, 0x7c00), {DType::kBFloat16, 0x7f80}}) {
    const std::vector<float> wide = Cast<float>(dtype, DType::kFloat32, all);
    const std::vector<uint16_t> back = Cast<uint16_t>(DType::kFloat32, dtype, wide);
    for (uint16_t bits : all) {
      const bool nan = (bits & 0x7fff) > infinity;
      ASSERT_EQ(std::isnan(wide[bits]), nan) << bits;
      ASSERT_TRUE(nan ? (back[bits] & 0x7fff) > infinity : back[bits] == bits) << bits;
    }
  }
}

TEST_F(LoadTest, ACastThatOverflowsIsReportedAndStrictDtypesRefusesIt) {
  EXPECT_THAT(Cast<uint16_t>(DType::kFloat32, DType::kFloat16, std::vector{70000.0F, 1.0F}),
              ElementsAre(0x7c00, 0x3c00));
  ASSERT_THAT(report_.cast, SizeIs(1));
  EXPECT_EQ(report_.cast[0].overflows, 1);
  EXPECT_THAT(report_.warnings, ElementsAre(AllOf(HasSubstr("'w'"), HasSubstr("infinite"))));
  State target = Mapping{{"w", Must(Tensor::Allocate(DType::kFloat16, {2}))}};
  EXPECT_THAT(Load(path_, target, {.load = {.strict_dtypes = true}}),
              Fails(Code::kInvalidArgument, "strict_dtypes"));
}

TEST_F(LoadTest, ATargetCanBeBuiltFromTheVersionBeingLoaded) {
  ASSERT_THAT(Job(cluster_, 2).Save(path_, Halves(3)), Each(Ok()));
  std::vector<State> targets(3);
  LoadOptions options;
  options.build_target = [](const Metadata& metadata, State& target) {
    target = Must(AllocateTarget(metadata));
    return absl::OkStatus();
  };
  Job job(cluster_, 3);
  ASSERT_THAT(job.Load(path_, targets, options), Each(Ok()));
  for (State& target : targets) EXPECT_THAT(FloatsOf(target["w"]), ElementsAre(3, 3, 3, 3));

  options.accept = [&](State& target) {
    if (&target == &targets[2]) throw std::runtime_error("not my optimizer");
    return absl::OkStatus();
  };
  EXPECT_THAT(job.Load(path_, targets, options),
              Each(Fails(Code::kInternal, "rank 2", "not my optimizer")));
}

TEST_F(LoadTest, APrefixSelectsWholeNames) {
  State state;
  for (int layer : {1, 10}) state["model"]["layers"][layer]["w"] = Floats({1});
  state["step"] = 5;
  SaveAlone(cluster_, path_, state);
  State read = Must(Read(path_, {{"model.layers.1"}}));
  EXPECT_EQ(read.Find("step"), nullptr);
  EXPECT_EQ(read["model"]["layers"].Find(10), nullptr);
  EXPECT_THAT(FloatsOf(read["model"]["layers"][1]["w"]), ElementsAre(1));
  EXPECT_THAT(Read(path_, {{"mod"}}), Fails(Code::kInvalidArgument, "'mod'"));
}

TEST_F(LoadTest, NestedAndFlatKeysLoadEachOther) {
  SaveAlone(cluster_, path_,
            Mapping{{"model", Mapping{{"w", Floats({1})}}}, {"optimizer.lr", 0.5}});
  State target = Mapping{{"model.w", Floats({0})}, {"optimizer", Mapping{{"lr", None()}}}};
  ASSERT_THAT(Load(path_, target), Ok());
  EXPECT_THAT(FloatsOf(target["model.w"]), ElementsAre(1));
  EXPECT_EQ(target["optimizer"]["lr"].as<double>(), 0.5);
}

}  // namespace
}  // namespace shardkeep
