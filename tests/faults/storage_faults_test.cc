// Tests of reads and writes that fail, on ranks and on the coordinator.
#include "absl/synchronization/notification.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class StorageFaults : public testing::Test {
 protected:
  bool HoldsOnly(size_t names) const {
    return Eventually([&] { return NamesIn(path_).size() == names; });
  }

  Cluster cluster_;
  const std::string path_ = cluster_.Path("step-1");
  const absl::Status disk_full_ = absl::ErrnoToStatus(ENOSPC, "cannot write");
};

TEST_F(StorageFaults, AFullDiskOnAWorkerThreadFailsAllRanksAndPublishesNothing) {
  Job job(cluster_, 2);
  const Tensor large = Floats(std::vector<float>(1 << 21));
  std::atomic<bool> fired = false;
  std::atomic<int> writes = 0;
  std::thread::id caller;
  absl::Notification worker_failed;
  job.storage(1).SetHook([&](Op op, const std::string&) {
    // The other threads wait for the first write, which is of the header.
    if (op != Op::kWrite || ++writes == 1) return absl::OkStatus();
    if (std::this_thread::get_id() == caller) {
      worker_failed.WaitForNotification();
    } else if (!fired.exchange(true)) {
      worker_failed.Notify();
      return disk_full_;
    }
    return absl::OkStatus();
  });
  const Job::Saves results = job.OnAll([&](int r) {
    if (r == 1) caller = std::this_thread::get_id();
    return job.rank(r).Save(path_, Mapping{{r, large}}, {});
  });
  EXPECT_TRUE(fired);
  EXPECT_THAT(results, Each(Fails(Code::kResourceExhausted, "rank 1", "No space left on device")));
  const std::vector<Failure> failures = FailuresOf(results[0].status());
  ASSERT_THAT(failures, SizeIs(1));
  EXPECT_THAT(failures[0].ranks, ElementsAre(1));
  EXPECT_EQ(failures[0].phase, "writing");
  EXPECT_TRUE(HoldsOnly(0));
}

TEST_F(StorageFaults, AFailedOverwriteLeavesTheOldCheckpointWhole) {
  Job job(cluster_, 2);
  ASSERT_THAT(job.Save(path_, Halves(1)), Each(Ok()));
  for (Op op : {Op::kCreate, Op::kWrite, Op::kFinish}) {
    for (FaultyFileSystem* storage : {&job.storage(1), &cluster_.storage()}) {
      const Fault fault = storage->FailNext(op, disk_full_);
      EXPECT_THAT(job.Save(path_, Halves(2)), Each(Fails(Code::kResourceExhausted, "No space")));
      EXPECT_TRUE(fault.fired());
      EXPECT_THAT(StoredW(path_), ElementsAre(1, 1, 1, 1));
    }
  }
  EXPECT_TRUE(HoldsOnly(2));
  ASSERT_THAT(job.Save(path_, Halves(3)), Each(Ok()));
  EXPECT_THAT(StoredW(path_), ElementsAre(3, 3, 3, 3));
}

TEST_F(StorageFaults, AFailedReadStopsARankThatIsReadingSlowly) {
  // The load needs some thousands of reads, each of which takes rank 1 a tenth of a second.
  constexpr int kRows = 3000;
  std::vector<char> row(128 << 10);
  const Dims shape = {kRows, std::ssize(row)};
  SaveAlone(
      cluster_, path_,
      Mapping{{"w", Tensor{DType::kUInt8, shape, {{Box::Whole(shape), row.data(), {0, 1}}}}}});
  Job job(cluster_, 2, [](ClientOptions& options) { options.io = {1, 1 << 20}; });
  const Fault fault =
      job.storage(0).FailNext(Op::kRead, absl::UnavailableError("Input/output error"));
  std::atomic<int> slow_reads = 0;
  job.storage(1).SetHook([&](Op op, const std::string&) {
    if (op == Op::kRead && ++slow_reads < kRows / 2) absl::SleepFor(absl::Milliseconds(100));
    return absl::OkStatus();
  });
  std::vector<State> targets(2);
  for (State& target : targets)
    target["w"] = Must(Tensor::Allocate(DType::kUInt8, shape, {{0, 0}, {kRows, 1}}));
  EXPECT_THAT(job.Load(path_, targets),
              Each(Fails(Code::kUnavailable, "rank 0", "Input/output error")));
  EXPECT_TRUE(fault.fired());
  EXPECT_LT(slow_reads, kRows / 2);
}

TEST_F(StorageFaults, APathThatIsAnotherDiskOnOneRankFailsTheSave) {
  const TempFolder own_disk;
  Job job(cluster_, 2);
  job.storage(1).Mount(cluster_.root(), own_disk.path());
  EXPECT_THAT(job.Save(path_, Halves(1)),
              Each(Fails(Code::kFailedPrecondition, "rank 1", "not shared")));
  EXPECT_TRUE(HoldsOnly(0));
  EXPECT_THAT(NamesIn(own_disk.path()), IsEmpty());
}

TEST_F(StorageFaults, AnOverwriteDuringALoadIsNotTakenForDamage) {
  Job saver(cluster_, 2);
  ASSERT_THAT(saver.Save(path_, Halves(1)), Each(Ok()));
  Job loader(cluster_, 1);
  std::once_flag once;
  loader.storage(0).SetHook([&](Op op, const std::string&) {
    if (op != Op::kOpen) return absl::OkStatus();
    std::call_once(once, [&] { EXPECT_THAT(saver.Save(path_, Halves(2)), Each(Ok())); });
    return absl::OkStatus();
  });
  std::vector<State> targets = {Mapping{{"w", Floats({0, 0, 0, 0})}}};
  EXPECT_THAT(loader.Load(path_, targets),
              Each(Fails(Code::kUnavailable, "replaced during the load")));
}

}  // namespace
}  // namespace shardkeep
