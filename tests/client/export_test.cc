#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class ExportTest : public testing::Test {
 protected:
  Cluster cluster_;
  const std::string path_ = cluster_.Path("step-1");
  const std::string out_ = cluster_.Path("new/out");
};

TEST_F(ExportTest, ShardsBecomeWholeTensorsUnderTheirNames) {
  std::vector<State> states;
  for (State& half : Halves(3)) {
    half["b"] = Floats({1, 2, 3, 4});
    half["version"] = 2;
    states.emplace_back(Mapping{{"model", half}, {"other", Floats({9})}});
  }
  Must(Job(cluster_, 2).Save(path_, states)[0]);
  const ExportReport report = Must(Export(path_, out_, {.prefix = "model", .max_file_bytes = 20}));
  EXPECT_THAT(report.skipped, ElementsAre("model.version"));
  EXPECT_THAT(NamesIn(out_),
              ElementsAre("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                          "model.safetensors.index.json"));
  State state = Must(Read(out_));
  EXPECT_THAT(state.as<Mapping>(), SizeIs(2));
  EXPECT_THAT(FloatsOf(state["w"]), ElementsAre(3, 3, 3, 3));
  EXPECT_THAT(FloatsOf(state["b"]), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(Export(path_, out_), Fails(Code::kAlreadyExists));
}

TEST_F(ExportTest, ATensorLargerThanTheBufferIsExact) {
  Dice dice(1);
  const Array small = Array::Random(DType::kInt64, {3}, dice);
  const Array large = Array::Random(DType::kInt16, {7, 1001, 10007}, dice);
  const auto view = [](const Array& array) {
    return Tensor::View(array.dtype, array.shape, const_cast<char*>(array.bytes.data()));
  };
  SaveAlone(cluster_, path_, Mapping{{"large", view(large)}, {"small", view(small)}});
  Must(Export(path_, out_));
  State state = Must(Read(out_));
  EXPECT_TRUE(small.IsIn(state["small"].as<Tensor>()));
  EXPECT_EQ(large.bytes.compare(0, large.bytes.size(),
                                static_cast<char*>(state["large"].as<Tensor>().shards[0].data),
                                large.bytes.size()),
            0);
}

TEST_F(ExportTest, DamageLeavesNothingBehind) {
  SaveAlone(cluster_, path_, Mapping{{"w", Floats({1, 2})}});
  FlipBits(ShardFilesUnder(path_)[0], 4096, 1);
  EXPECT_THAT(Export(path_, out_), Fails(Code::kDataLoss, "'w'"));
  EXPECT_THAT(NamesIn(cluster_.root()), ElementsAre("step-1"));
}

}  // namespace
}  // namespace shardkeep
