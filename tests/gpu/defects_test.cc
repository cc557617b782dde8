// Tests of GPUs whose driver refuses a fast path or gets it wrong. Only the test double has such
// GPUs.
#include "tests/gpu/defects.h"

#include "tests/gpu/trainer.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class DefectiveGpu : public testing::Test {
 protected:
  void SetUp() override {
    Must(cuda::LoadDriver());
    if (set_free_ = Trainer::Find("fakeSetFreeBytes"); set_free_ == nullptr) {
      GTEST_SKIP() << "needs the test double";
    }
  }

  void SetFreeBytes(size_t bytes) { reinterpret_cast<void (*)(size_t)>(set_free_)(bytes); }

  Cluster cluster_;
  Client client_ = Must(Client::Connect({.address = cluster_.address(), .io = {2, 2 << 20}}));
  const std::string path_ = cluster_.Path("step-1");
  void* set_free_ = nullptr;
};

class OneDefect : public DefectiveGpu,
                  public testing::WithParamInterface<std::pair<Defect, const char*>> {};

TEST_P(OneDefect, CostsOneWarningAndNoByte) {
  const Trainer gpu(GetParam().first);
  std::vector<std::string> warnings;
  for (uint64_t seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const Dims shape = {dice.Roll(20, 90), dice.Roll(20, 90)};
    const Array array = Array::Random(DType::kInt32, shape, dice);
    const auto upload = [&](const Tensor& tensor) { return gpu.Upload(tensor, gpu.stream()); };
    const State state = Mapping{{"w", upload(array.Hold(RandomTiling(shape, 3, dice), &dice))}};
    const SaveOptions options{.gpu_snapshot_bytes = seed % 3 == 0 ? UINT64_MAX : 0};
    const SaveResult saved =
        Must(seed % 3 == 2 ? client_.Save(path_, state)
                           : client_.AsyncSave(path_, state, options).committed.get());
    warnings.insert(warnings.end(), saved.warnings.begin(), saved.warnings.end());
    EXPECT_TRUE(array.IsIn(Must(Read(path_))["w"].as<Tensor>()));

    State target = Mapping{{"w", upload(array.Blank(RandomTiling(shape, 4, dice), &dice))}};
    EXPECT_THAT(Must(client_.Load(path_, target)).warnings, IsEmpty());
    EXPECT_TRUE(array.IsIn(Trainer::Download(target["w"].as<Tensor>())));

    const ChunkSpec spec = ChunkSpec::Split(1);
    const State batch = upload(array.Hold({Box::Whole(shape)}, &dice));
    const State merged = Must(MergeChunks(Must(SplitIntoChunks(batch, 3, spec)), spec));
    Trainer::Synchronize(gpu.stream());
    EXPECT_TRUE(array.IsIn(Trainer::Download(merged.as<Tensor>())));
  }
  EXPECT_THAT(warnings, ElementsAre(HasSubstr(GetParam().second)));
}

INSTANTIATE_TEST_SUITE_P(
    Each, OneDefect,
    testing::Values(std::pair(kRefusesOrderedMemory, "uses cuMemAlloc"),
                    std::pair(kRefusesPinning, "pageable memory"),
                    std::pair(kRefusesAsynchronousCopies, "copies synchronously"),
                    std::pair(kRefusesPitchedCopies, "row by row"),
                    std::pair(kRefusesCopiesWithin, "through the host"),
                    std::pair(kSpoilsAsynchronousCopies, "wrong bytes), so Shardkeep copies sync"),
                    std::pair(kSpoilsPitchedCopies, "wrong bytes), so Shardkeep copies views"),
                    std::pair(kSpoilsCopiesWithin, "wrong bytes), so Shardkeep copies through")));

TEST_F(DefectiveGpu, OneThatSpoilsEveryCopyFailsTheSave) {
  const Trainer gpu(kSpoilsAllCopies);
  const State state = Mapping{{"w", gpu.Upload(Floats({1, 2}), nullptr)}};
  EXPECT_THAT(client_.Save(path_, state), Fails(Code::kInternal, "self-test", "wrong bytes"));
  EXPECT_THAT(client_.AsyncSave(path_, state).committed.get(), Fails(Code::kInternal, "self-test"));
  EXPECT_THAT(ReadMetadata(path_), Fails(Code::kNotFound));
}

TEST_F(DefectiveGpu, OneThatIsFullSavesAndIsTestedLater) {
  const Trainer gpu(kFullAtFirst);
  const State state = Mapping{{"w", gpu.Upload(Floats({1, 2}), nullptr)}};
  SetFreeBytes(0);
  EXPECT_THAT(Must(client_.Save(path_, state)).warnings, IsEmpty());
  EXPECT_THAT(
      Must(client_.AsyncSave(path_, state, {.gpu_snapshot_bytes = 99}).committed.get()).warnings,
      ElementsAre(HasSubstr("does not have")));
  SetFreeBytes(SIZE_MAX);
  EXPECT_THAT(StoredW(path_), ElementsAre(1, 2));

  // This save reuses the queues that the first save created.
  Tensor columns = gpu.Upload(Floats({1, 2, 3, 4}), nullptr);
  columns.shape = {2};
  columns.shards[0].box = Box::Whole({2});
  columns.shards[0].strides = {2};
  EXPECT_THAT(Must(client_.Save(path_, Mapping{{"w", columns}})).warnings,
              ElementsAre(HasSubstr("uses cuMemAlloc"), HasSubstr("row by row")));
  EXPECT_THAT(StoredW(path_), ElementsAre(1, 3));
}

}  // namespace
}  // namespace shardkeep
