// Tests of the CUDA path. CI runs them against fake_cuda.cc, and tests/gpu/run runs them against a
// real driver.
#include "absl/synchronization/notification.h"
#include "tests/gpu/trainer.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class Cuda : public testing::Test {
 protected:
  static void SetUpTestSuite() { std::cout << "GPU 0 is " << Trainer().Name() << "\n"; }

  static Array Filled(char byte) { return {DType::kUInt8, {3 << 20}, std::string(3 << 20, byte)}; }
  bool Stored(const Array& array, const std::string& key = "w") const {
    return array.IsIn(Must(Read(path_))[key].as<Tensor>());
  }
  // Adds a large host tensor. Copying it keeps the background thread from being the first to wait
  // for the device.
  static State WithHostTensor(Mapping state) {
    state["host"] = Must(Tensor::Allocate(DType::kUInt8, {256 << 20}));
    return state;
  }

  Trainer gpu_;
  Cluster cluster_;
  Client client_ = Must(Client::Connect({.address = cluster_.address(), .io = {2, 2 << 20}}));
  const std::string path_ = cluster_.Path("step-1");
  // Keeps a real stream busy for long enough that a copy which did not wait would overtake it.
  std::function<void()> busy_ = [] { absl::SleepFor(absl::Milliseconds(200)); };
};

TEST_F(Cuda, StridedViewsSaveAndLoadIntoOtherLayouts) {
  for (uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    Dims shape(dice.Roll(0, 4));
    for (int64_t& size : shape) size = dice.Roll(1, 7);
    if (!shape.empty() && dice.OneIn(2))
      shape[dice.Roll(0, std::ssize(shape) - 1)] *= 200'000 / Volume(shape);
    const Array array = Array::Random(static_cast<DType>(dice.Roll(0, 16)), shape, dice);
    const Array host = Array::Random(DType::kInt32, {1000}, dice);
    const auto place = [&](const Tensor& tensor) {
      return gpu_.Upload(tensor, dice.OneIn(2) ? gpu_.stream() : nullptr);
    };

    Tensor held = place(array.Hold(RandomTiling(shape, 3, dice), &dice));
    held.steady = dice.OneIn(4);
    const State state = Mapping{{"host", host.HoldWhole()}, {"w", held}};
    // The snapshot on the GPU has room for none of the tensor, for some of its shards, or for all
    // of them.
    const SaveOptions options{.gpu_snapshot_bytes = dice.Roll(0, 3) * array.bytes.size() / 2};
    ASSERT_THAT(dice.OneIn(3) ? client_.Save(path_, state)
                              : client_.AsyncSave(path_, state, options).committed.get(),
                Ok());
    EXPECT_TRUE(Stored(array));

    State target = Mapping{{"host", host.Blank({Box::Whole({1000})})},
                           {"w", place(array.Blank(RandomTiling(shape, 4, dice), &dice))}};
    ASSERT_THAT(client_.Load(path_, target), Ok());
    EXPECT_TRUE(array.IsIn(Trainer::Download(target["w"].as<Tensor>())));
    EXPECT_TRUE(host.IsIn(target["host"].as<Tensor>()));
  }
}

TEST_F(Cuda, ALoadCastsAsItDoesOnTheHost) {
  Dice dice(1);
  const Dims shape = {700, 900};
  ASSERT_THAT(
      client_.Save(path_, Mapping{{"w", Array::Random(DType::kBFloat16, shape, dice).HoldWhole()}}),
      Ok());
  for (DType dtype : {DType::kFloat64, DType::kFloat16}) {
    Array cast = Array::Random(dtype, shape, dice);
    State on_gpu =
        Mapping{{"w", gpu_.Upload(cast.Hold(RandomTiling(shape, 3, dice), &dice), nullptr)}};
    State on_host = Mapping{{"w", Tensor::View(dtype, shape, cast.bytes.data())}};
    ASSERT_THAT(client_.Load(path_, on_gpu), Ok());
    ASSERT_THAT(client_.Load(path_, on_host), Ok());
    EXPECT_TRUE(cast.IsIn(Trainer::Download(on_gpu["w"].as<Tensor>())));
  }
}

TEST_F(Cuda, ASaveSeesTheWorkAlreadyQueued) {
  for (void* stream : {gpu_.stream(), static_cast<void*>(nullptr)}) {
    const Tensor tensor = gpu_.Upload(Filled('a').HoldWhole(), stream);
    Trainer::Launch(busy_, stream);
    Trainer::Fill(tensor, 'b', stream);
    ASSERT_THAT(client_.Save(path_, Mapping{{"w", tensor}}), Ok());
    EXPECT_TRUE(Stored(Filled('b')));
  }
}

TEST_F(Cuda, AnAsynchronousSaveIsOrderedBothWaysWithoutBlockingTheCaller) {
  void* stream = gpu_.stream();
  const Tensor tensor = gpu_.Upload(Filled('a').HoldWhole(), stream);
  const State state = Mapping{{"w", tensor}};
  // Pinning memory can wait for the device, so a first save gets that out of the way.
  ASSERT_THAT(client_.AsyncSave(path_, state).committed.get(), Ok());

  absl::Notification returned;
  std::function<void()> hold = [&] {
    EXPECT_TRUE(returned.WaitForNotificationWithTimeout(absl::Seconds(20)));
  };
  Trainer::Launch(hold, stream);
  Trainer::Fill(tensor, 'b', stream);
  const PendingSave pending = client_.AsyncSave(path_, state);
  returned.Notify();
  Trainer::Fill(tensor, 'c', stream);
  Trainer::Synchronize(stream);
  ASSERT_THAT(pending.committed.get(), Ok());
  EXPECT_TRUE(Stored(Filled('b')));
}

TEST_F(Cuda, LaterWorkWaitsForASnapshotThatIsHeldUp) {
  const Trainer other;
  const Tensor tensor = gpu_.Upload(Filled('a').HoldWhole(), gpu_.stream());
  const Tensor slow = gpu_.Upload(Filled('x').HoldWhole(), other.stream());
  Trainer::Launch(busy_, other.stream());
  const PendingSave pending = client_.AsyncSave(
      path_, WithHostTensor({{"slow", slow}, {"w", tensor}}), {.stage_in_background = true});
  Trainer::Fill(tensor, 'b', gpu_.stream());
  Trainer::Synchronize(gpu_.stream());
  ASSERT_THAT(pending.committed.get(), Ok());
  EXPECT_TRUE(Stored(Filled('a')));
}

TEST_F(Cuda, ASnapshotOnTheGpuIsOrderedBothWays) {
  void* stream = gpu_.stream();
  const Tensor fits = gpu_.Upload(Filled('a').HoldWhole(), stream);
  const Tensor spills = gpu_.Upload(Filled('a').HoldWhole(), stream);
  for (const char byte : {'b', 'c'}) {
    Trainer::Launch(busy_, stream);
    for (const Tensor* tensor : {&fits, &spills}) Trainer::Fill(*tensor, byte, stream);
    const PendingSave pending =
        client_.AsyncSave(path_, WithHostTensor({{"fits", fits}, {"spills", spills}}),
                          {.stage_in_background = true, .gpu_snapshot_bytes = 4 << 20});
    for (const Tensor* tensor : {&fits, &spills}) Trainer::Fill(*tensor, 'z', stream);
    Trainer::Synchronize(stream);
    EXPECT_THAT(Must(pending.committed.get()).warnings, testing::IsEmpty());
    EXPECT_TRUE(Stored(Filled(byte), "fits") && Stored(Filled(byte), "spills"));
  }
}

TEST_F(Cuda, WorkBeforeTheFenceChangesOnlyWhatIsAlreadyCopied) {
  void* stream = gpu_.stream();
  const Tensor buffer = gpu_.Upload(Filled('a').HoldWhole(), stream);
  Tensor weight = gpu_.Upload(Filled('a').HoldWhole(), stream);
  weight.steady = true;
  Trainer::Launch(busy_, stream);
  for (const Tensor& tensor : {buffer, weight}) Trainer::Fill(tensor, 'b', stream);
  const PendingSave pending = client_.AsyncSave(
      path_, WithHostTensor({{"buffer", buffer}, {"w", weight}}), {.stage_in_background = true});
  Trainer::Fill(buffer, 'c', stream);
  Trainer::Synchronize(stream);
  ASSERT_THAT(pending.committed.get(), Ok());
  EXPECT_TRUE(Stored(Filled('b'), "buffer") && Stored(Filled('b'), "w"));
}

TEST_F(Cuda, WorkAfterTheFenceWaitsForSteadyTensors) {
  const Trainer other;
  for (int round = 0; round < 10; ++round) {
    Tensor weight = gpu_.Upload(Filled('a').HoldWhole(), gpu_.stream());
    weight.steady = true;
    if (round < 4) Trainer::Launch(busy_, gpu_.stream());
    const PendingSave pending = client_.AsyncSave(path_, Mapping{{"w", weight}});
    // If it is given no stream, the call of fence itself waits.
    std::vector<GpuStream> streams(round % 2, {0, other.stream()});
    ASSERT_THAT(pending.fence(streams), Ok());
    Trainer::Fill(weight, 'b', other.stream());
    Trainer::Synchronize(other.stream());
    ASSERT_THAT(pending.committed.get(), Ok());
    EXPECT_TRUE(Stored(Filled('a')));
  }
}

TEST_F(Cuda, WorkBeforeTheFenceDoesNotWaitForSteadyTensors) {
  const auto awaited = reinterpret_cast<size_t (*)()>(Trainer::Find("fakeTakeAwaitedBytes"));
  if (awaited == nullptr) GTEST_SKIP() << "needs the test double";
  Tensor weight = gpu_.Upload(Filled('a').HoldWhole(), gpu_.stream());
  weight.steady = true;
  awaited();
  const PendingSave pending =
      client_.AsyncSave(path_, WithHostTensor({{"w", weight}}), {.stage_in_background = true});
  Trainer::Synchronize(gpu_.stream());
  EXPECT_LE(awaited(), 128);
  ASSERT_THAT(pending.committed.get(), Ok());
}

TEST_F(Cuda, AChangeWithoutTheFenceIsNeverSaved) {
  Tensor weight = gpu_.Upload(Filled('a').HoldWhole(), gpu_.stream());
  Tensor first = Must(Tensor::Allocate(DType::kUInt8, {256 << 20}, Box::Whole({256 << 20}),
                                       GpuStream{0, gpu_.stream()}));
  weight.steady = first.steady = true;
  const PendingSave pending = client_.AsyncSave(
      path_, WithHostTensor({{"first", first}, {"w", weight}}), {.stage_in_background = true});
  Trainer::Fill(weight, 'b', gpu_.stream());
  Trainer::Synchronize(gpu_.stream());
  if (pending.committed.get().ok()) {
    EXPECT_TRUE(Stored(Filled('a')));
  } else {
    EXPECT_THAT(pending.committed.get(), Fails(Code::kFailedPrecondition, "'w' was changed"));
  }
}

TEST_F(Cuda, SpareMemoryIsKeptWithinItsLimitAndIsNotRequired) {
  const auto set_free = reinterpret_cast<void (*)(size_t)>(Trainer::Find("fakeSetFreeBytes"));
  const auto in_use = reinterpret_cast<size_t (*)()>(Trainer::Find("fakeDeviceBytes"));
  if (set_free == nullptr) GTEST_SKIP() << "needs the test double";
  const auto upload = [&](char byte) { return gpu_.Upload(Filled(byte).HoldWhole(), nullptr); };
  const State state = Mapping{{"v", upload('a')}, {"w", upload('b')}};
  const size_t before = in_use();
  const auto save = [&](uint64_t limit) {
    const PendingSave pending = client_.AsyncSave(path_, state, {.gpu_snapshot_bytes = limit});
    const SaveResult result = Must(pending.committed.get());
    EXPECT_TRUE(Stored(Filled('b')));
    return result.warnings;
  };
  for (const auto& [limit_mb, used_mb] :
       {std::pair(99, 6), {99, 6}, {5, 3}, {2, 0}, {6, 6}, {0, 0}}) {
    EXPECT_THAT(save(limit_mb << 20), testing::IsEmpty());
    EXPECT_EQ(in_use() - before, used_mb << 20) << limit_mb;
  }
  set_free(1 << 20);
  EXPECT_THAT(save(UINT64_MAX), testing::ElementsAre(testing::HasSubstr("GPU 0 does not have")));
  set_free(SIZE_MAX);
  EXPECT_THAT(save(UINT64_MAX), testing::IsEmpty());
}

TEST_F(Cuda, ALoadIsNotUndoneByWorkAlreadyQueued) {
  ASSERT_THAT(client_.Save(path_, Mapping{{"w", Filled('a').HoldWhole()}}), Ok());
  const Tensor tensor = gpu_.Upload(Filled('b').HoldWhole(), gpu_.stream());
  Trainer::Launch(busy_, gpu_.stream());
  Trainer::Fill(tensor, 'c', gpu_.stream());
  State target = Mapping{{"w", tensor}};
  ASSERT_THAT(client_.Load(path_, target), Ok());
  Trainer::Synchronize(gpu_.stream());
  EXPECT_TRUE(Filled('a').IsIn(Trainer::Download(tensor)));
}

TEST_F(Cuda, AGraphCanBeCapturedOnAnotherStreamMeanwhile) {
  const Trainer other;
  const Tensor tensor = gpu_.Upload(Filled('a').HoldWhole(), gpu_.stream());
  State target = Mapping{{"w", gpu_.Upload(Filled('b').HoldWhole(), gpu_.stream())}};
  other.CaptureGraph([&] {
    EXPECT_THAT(client_.AsyncSave(path_, Mapping{{"w", tensor}}).committed.get(), Ok());
    EXPECT_THAT(client_.Load(path_, target), Ok());
  });
  EXPECT_TRUE(Filled('a').IsIn(Trainer::Download(target["w"].as<Tensor>())));
}

TEST_F(Cuda, HostMemoryMarkedAsCudaIsRefused) {
  Tensor tensor = Floats({1});
  tensor.shards[0].memory = Memory::kCuda;
  EXPECT_THAT(client_.Save(path_, Mapping{{"w", tensor}}),
              Fails(Code::kInvalidArgument, "'w'", "no GPU"));
}

TEST_F(Cuda, OnlyTheGpusThatHoldTensorsAreTouched) {
  const cuda::Driver& api = *Must(cuda::LoadDriver());
  int second = 0;
  if (api.cuDeviceGet(&second, 1) != cuda::kSuccess) GTEST_SKIP() << "needs two GPUs";
  State state = Mapping{{"first", gpu_.Upload(Filled('a').HoldWhole(), nullptr)}};
  ASSERT_THAT(client_.Save(path_, state), Ok());
  unsigned flags = 0;
  int active = 1;
  ASSERT_EQ(api.cuDevicePrimaryCtxGetState(second, &flags, &active), cuda::kSuccess);
  EXPECT_EQ(active, 0);

  state["w"] = Trainer(1).Upload(Filled('b').HoldWhole(), nullptr);
  ASSERT_THAT(client_.AsyncSave(path_, state).committed.get(), Ok());
  EXPECT_TRUE(Stored(Filled('b')));
}

TEST_F(Cuda, MicroBatchesSplitAndMergeOnTheStream) {
  for (uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    Dims shape(dice.Roll(1, 3));
    for (int64_t& size : shape) size = dice.Roll(1, 9);
    const Array array = Array::Random(DType::kInt32, shape, dice);
    const State batch = gpu_.Upload(array.Hold({Box::Whole(shape)}, &dice), gpu_.stream());
    const ChunkSpec spec = ChunkSpec::Split(static_cast<int>(dice.Roll(0, std::ssize(shape) - 1)));
    const ChunkOptions options{.masked = dice.OneIn(2)};
    const State merged =
        Must(MergeChunks(Must(SplitIntoChunks(batch, 3, spec, options)), spec, options));
    EXPECT_EQ(merged.as<Tensor>().shards[0].memory, Memory::kCuda);
    EXPECT_THAT(MergeChunks({batch, merged, array.HoldWhole()}, ChunkSpec::Replicate()), Ok());
    Trainer::Synchronize(gpu_.stream());
    EXPECT_TRUE(array.IsIn(Trainer::Download(merged.as<Tensor>())));
  }
}

TEST_F(Cuda, AMaskedChunkHasQueuedWorkAndZeros) {
  const State batch = gpu_.Upload(Array{DType::kUInt8, {4}, "aaaa"}.HoldWhole(), gpu_.stream());
  Trainer::Launch(busy_, gpu_.stream());
  Trainer::Fill(batch.as<Tensor>(), 'b', gpu_.stream());
  const std::vector<State> chunks = Must(SplitIntoChunks(batch, 2, {}, {.masked = true}));
  Trainer::Fill(batch.as<Tensor>(), 'c', gpu_.stream());
  Trainer::Synchronize(gpu_.stream());
  const Array expected{DType::kUInt8, {4}, std::string("\0\0bb", 4)};
  EXPECT_TRUE(expected.IsIn(Trainer::Download(chunks[1].as<Tensor>())));
}

TEST_F(Cuda, AShardedOptimizerLoadsIntoNewGpuMemory) {
  Dice dice(1);
  const Array array = Array::Random(DType::kFloat32, {9, 5}, dice);
  Must(client_.Save(path_, Mapping{{"optim", Mapping{{"m", array.HoldWhole()}}}}));
  State state =
      Must(LoadShardedOptimizer(client_, path_, "optim", {1, 2}, GpuStream{0, gpu_.stream()}));
  const Tensor& loaded = state["optim"]["m"].as<Tensor>();
  EXPECT_EQ(loaded.shards[0].box, (Box{{5, 0}, {4, 5}}));
  Trainer::Synchronize(gpu_.stream());
  EXPECT_TRUE(array.IsIn(Trainer::Download(loaded)));
}

// This test must come last, because a stream keeps such an error for the rest of the process.
TEST_F(Cuda, AFailedCopyFailsTheSave) {
  const auto fail_next_copy = reinterpret_cast<void (*)()>(Trainer::Find("fakeFailNextCopy"));
  if (fail_next_copy == nullptr) GTEST_SKIP() << "needs the test double";
  const State state = Mapping{{"w", gpu_.Upload(Filled('a').HoldWhole(), nullptr)}};
  fail_next_copy();
  EXPECT_THAT(client_.Save(path_, state), Fails(Code::kInternal, "CUDA error 700"));
  fail_next_copy();
  const PendingSave pending = client_.AsyncSave(path_, state);
  EXPECT_THAT(pending.staged.get(), Fails(Code::kInternal, "CUDA error 700"));
  EXPECT_THAT(pending.committed.get(), Fails(Code::kInternal, "staging"));
  EXPECT_THAT(ReadMetadata(path_), Fails(Code::kNotFound));
}

}  // namespace
}  // namespace shardkeep
