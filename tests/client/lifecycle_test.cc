#include <filesystem>
#include <thread>

#include "absl/synchronization/notification.h"
#include "common/lifecycle/local_run_manager.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class LifecycleTest : public testing::Test {
 protected:
  std::string At(int step) const { return absl::StrCat(run_, "/step-", step); }

  SaveResult Save(int step) { return Must(job_.Save(At(step), Halves(step))[0]); }

  std::vector<int64_t> Steps() const {
    std::vector<int64_t> steps;
    for (const ListedCheckpoint& listed : Must(ListCheckpoints(run_))) {
      steps.push_back(listed.info.step.value_or(-1));
    }
    return steps;
  }

  // This waits for the steps, because slow pruning goes on after the save has returned.
  void ExpectSteps(const std::vector<int64_t>& expected) const {
    Eventually([&] { return Steps() == expected; });
    EXPECT_EQ(Steps(), expected);
  }

  v1::CleanupReply Collect(std::optional<double> min_age, bool dry_run = false) const {
    v1::GarbageRequest request;
    request.set_run(run_);
    request.set_dry_run(dry_run);
    if (min_age) request.set_min_age_seconds(*min_age);
    return Must(LocalRunManager().manager().CollectGarbage(request));
  }

  Cluster cluster_;
  Job job_{cluster_, 2};
  const std::string run_ = cluster_.Path("run");
};

TEST_F(LifecycleTest, RulesAndPinsOutliveTheCatalog) {
  for (int step : {1, 2, 3}) Save(step);
  Must(SetRetention(run_, {.keep_last = 2}));
  Must(Pin(At(1)));
  EXPECT_THAT(Steps(), ElementsAre(1, 2, 3));
  cluster_.Restart(/*keep_catalog=*/false);
  Save(4);
  ExpectSteps({1, 3, 4});
  EXPECT_THAT(job_.Save(At(1), Halves(9)), Each(Fails(Code::kAlreadyExists, "pinned")));
  EXPECT_THAT(StoredW(At(1)), Each(1));
  Must(Unpin(At(1)));
  Save(5);
  ExpectSteps({4, 5});
  EXPECT_TRUE(Eventually([&] { return NamesIn(run_).size() == 3; }));
}

TEST_F(LifecycleTest, AJobThatRolledBackLosesNothingAboveIt) {
  for (int step : {10, 20, 30, 40}) Save(step);
  Must(SetRetention(run_, {.keep_last = 2}));
  Save(25);
  ExpectSteps({20, 25, 30, 40});
  Collect(0);
  EXPECT_THAT(Steps(), ElementsAre(20, 25, 30, 40));
}

TEST_F(LifecycleTest, AFailedSavePrunesNothing) {
  for (int step : {1, 2}) Save(step);
  Must(SetRetention(run_, {.keep_last = 1}));
  job_.storage(1).SetHook([](Op op, const std::string&) {
    return op == Op::kWrite ? absl::UnavailableError("disk") : absl::OkStatus();
  });
  EXPECT_THAT(job_.Save(At(3), Halves(3)), Each(Fails(Code::kUnavailable)));
  ExpectSteps({1, 2});
}

TEST_F(LifecycleTest, ACheckpointThatLacksFilesIsNotCountedOn) {
  Must(SetRetention(run_, {.keep_last = 2}));
  for (int step : {1, 2}) Save(step);
  // Time stamps are coarse, and the coordinator has only just listed the run. Wait, so that it
  // notices the change.
  absl::SleepFor(absl::Milliseconds(20));
  std::filesystem::remove(ShardFilesUnder(At(2))[0]);
  Save(3);
  Collect(0);
  EXPECT_THAT(Steps(), ElementsAre(-1, 1, 3));
}

TEST_F(LifecycleTest, NothingGoesInFavourOfATruncatedCheckpoint) {
  Must(SetRetention(run_, {.keep_last = 2}));
  for (int step : {1, 2}) Save(step);
  std::filesystem::resize_file(ShardFilesUnder(At(2))[1], 100);
  Save(3);
  const std::string shards = std::filesystem::path(ShardFilesUnder(At(2))[0]).parent_path();
  EXPECT_TRUE(Eventually([&] { return std::filesystem::exists(shards + "/damaged"); }));
  Collect(0);
  EXPECT_THAT(Steps(), ElementsAre(-1, 1, 3));
  Save(4);
  ExpectSteps({-1, 3, 4});
}

TEST_F(LifecycleTest, OneThatAJobHasPassedOverIsNotCountedOn) {
  Must(SetRetention(run_, {.keep_last = 2}));
  for (int step : {1, 2}) Save(step);
  FlipBits(ShardFilesUnder(At(2))[1], 4096, 1);
  std::vector<State> targets = Halves(0);
  absl::SleepFor(absl::Milliseconds(20));
  job_.OnAll([&](int r) { return Must(job_.rank(r).LoadLatest(run_, targets[r], {})); });
  Save(3);
  Collect(0);
  EXPECT_THAT(Steps(), ElementsAre(-1, 1, 3));
  Save(2);
  ExpectSteps({1, 2, 3});
  EXPECT_THAT(NamesIn(At(2)), SizeIs(2));
}

TEST_F(LifecycleTest, APinThatSucceedsDuringASaveGuardsWhatItSaw) {
  int kept = 0;
  for (int moment = 0; moment < 40; ++moment) {
    SCOPED_TRACE(moment);
    Save(1);
    std::atomic<int> count = 0;
    std::vector<float> pinned;
    cluster_.storage().SetHook([&](Op, const std::string&) {
      if (count++ == moment && Pin(At(1)).ok()) pinned = StoredW(At(1));
      return absl::OkStatus();
    });
    kept += job_.Save(At(1), Halves(7))[0].ok() ? 0 : 1;
    cluster_.storage().SetHook(nullptr);
    if (!pinned.empty()) {
      ASSERT_EQ(StoredW(At(1)), pinned);
    }
    Must(Unpin(At(1)));
  }
  EXPECT_GT(kept, 5);
  EXPECT_LT(kept, 35);
}

TEST_F(LifecycleTest, APinCannotLandBetweenACommitsLookAndItsRename) {
  Save(1);
  absl::Notification pin_ready, commit_ready, pin_ended;
  FaultyFileSystem storage;
  storage.SetHook([&](Op op, const std::string&) {
    if (op == Op::kPublish) {
      pin_ready.Notify();
      commit_ready.WaitForNotification();
    }
    return absl::OkStatus();
  });
  std::thread pinner([&] {
    EXPECT_THAT(storage.store().Pin(At(1)), Fails(Code::kAborted));
    pin_ended.Notify();
  });
  pin_ready.WaitForNotification();
  cluster_.storage().SetHook([&](Op op, const std::string& path) {
    if (op == Op::kPublish && absl::EndsWith(path, "/.metadata")) {
      commit_ready.Notify();
      pin_ended.WaitForNotification();
    }
    return absl::OkStatus();
  });
  Save(1);
  cluster_.storage().SetHook(nullptr);
  pinner.join();
}

TEST_F(LifecycleTest, RulesThatCannotBeReadDeleteNothingAndSaySo) {
  Save(1);
  WriteFile(run_ + "/.shardkeep-retention", R"({"keep_last": 1, "keep_hourly": 5})");
  EXPECT_THAT(Save(2).warnings,
              ElementsAre(AllOf(HasSubstr("removed nothing"), HasSubstr("keep_hourly"))));
  EXPECT_THAT(Steps(), ElementsAre(1, 2));
  EXPECT_THAT(SetRetention(run_, {.keep_best = 1}), Fails(Code::kInvalidArgument, "metric"));
  EXPECT_THAT(SetRetention(At(1), {.keep_last = 1}),
              Fails(Code::kInvalidArgument, "is a checkpoint"));
}

TEST_F(LifecycleTest, OneThatIsBeingReadStaysUntilTheNextCommit) {
  Must(SetRetention(run_, {.keep_last = 1}));
  Save(1);
  std::filesystem::create_directory_symlink(run_, cluster_.Path("link"));
  Job reader(cluster_, 1);
  absl::Notification opened;
  absl::Notification go_on;
  LoadOptions options;
  options.build_target = [&](const Metadata&, State&) {
    opened.Notify();
    go_on.WaitForNotification();
    return absl::OkStatus();
  };
  State target = Mapping{{"w", Floats({0, 0, 0, 0})}};
  auto load = std::async(
      [&] { return reader.rank(0).Load(cluster_.Path("link/step-1"), target, options); });
  opened.WaitForNotification();
  Save(2);
  Save(3);
  ExpectSteps({1, 3});
  go_on.Notify();
  EXPECT_THAT(load.get(), Ok());
  EXPECT_THAT(FloatsOf(target["w"]), Each(1));
  Save(4);
  ExpectSteps({4});
}

TEST_F(LifecycleTest, FilesOfOthersStay) {
  Must(SetRetention(run_, {.keep_last = 1}));
  Save(1);
  WriteFile(At(1) + "/tokenizer.json", "{}");
  Save(2);
  ExpectSteps({2});
  EXPECT_TRUE(
      Eventually([&] { return NamesIn(At(1)) == std::vector<std::string>{"tokenizer.json"}; }));
}

// Removes the checkpoint at `path`, and runs `hook` before each operation of the removal.
absl::StatusOr<v1::CleanupReply> RemoveWith(const std::string& path,
                                            const FaultyFileSystem::Hook& hook) {
  FaultyFileSystem storage;
  storage.SetHook(hook);
  PathLocks locks;
  v1::RemoveRequest request;
  request.set_path(path);
  return RunManager(storage.stores(), locks, nullptr).Remove(request);
}

TEST_F(LifecycleTest, ARemovalCutShortAnywhereLeavesAllOrGarbage) {
  Save(2);
  int cut = 0;
  for (bool finished = false; !finished; ++cut) {
    SCOPED_TRACE(cut);
    Save(1);
    Save(2);
    int done = 0;
    RemoveWith(At(1), [&](Op, const std::string&) {
      return done++ < cut ? absl::OkStatus() : absl::UnavailableError("crash");
    }).IgnoreError();
    finished = done <= cut;
    if (ReadMetadata(At(1)).ok()) {
      ASSERT_THAT(StoredW(At(1)), Each(1));
      continue;
    }
    Collect(0);
    ASSERT_THAT(NamesIn(run_), ElementsAre("step-2"));
  }
  EXPECT_GT(cut, 15);
}

TEST_F(LifecycleTest, AFullDiskDoesNotStopARemovalButAPinDoes) {
  const auto remove_when_full = [&] {
    return RemoveWith(At(1), [&](Op op, const std::string&) {
      const bool full =
          (op == Op::kMakeFolder || op == Op::kCreate) && !ShardFilesUnder(run_).empty();
      return full ? absl::ErrnoToStatus(ENOSPC, "full") : absl::OkStatus();
    });
  };
  Save(1);
  Must(Pin(At(1)));
  EXPECT_THAT(remove_when_full(), Fails(Code::kFailedPrecondition, "pinned"));
  Must(Unpin(At(1)));
  EXPECT_THAT(StoredW(At(1)), Each(1));
  EXPECT_THAT(remove_when_full(), Ok());
  EXPECT_THAT(NamesIn(run_), IsEmpty());
}

TEST_F(LifecycleTest, ARemovalThatNeverMovedTheManifestProvesNothingGarbage) {
  for (int step : {1, 2}) Save(step);
  std::filesystem::create_directory(At(1) + "/.shardkeep-removal-" + std::string(32, 'a'));
  std::filesystem::remove(At(1) + "/.metadata");
  Collect(0);
  EXPECT_THAT(ShardFilesUnder(At(1)), SizeIs(2));
  EXPECT_THAT(Read(At(1)), Fails(Code::kDataLoss, "lost its .metadata"));
}

TEST_F(LifecycleTest, APinOrASaveThatSucceedsDuringARemovalIsNeverLost) {
  for (const bool pins : {true, false}) {
    int won = 0;
    for (int moment = 0, done = INT_MAX; moment < done; ++moment) {
      SCOPED_TRACE(moment);
      Save(1);
      ASSERT_THAT(NamesIn(At(1)), SizeIs(2));
      absl::Status rival = absl::UnknownError("never ran");
      bool has_looked = false;
      bool was_doomed = false;
      done = 0;
      RemoveWith(At(1), [&](Op op, const std::string& path) {
        if (done++ == moment) {
          rival = pins ? Pin(At(1)) : job_.Save(At(1), Halves(7))[0].status();
          // If the save commits before the removal has listed the folder, the new checkpoint is the
          // one that is rightly removed.
          was_doomed = !pins && !has_looked;
        }
        has_looked |= op == Op::kList && absl::EndsWith(path, "/step-1");
        return absl::OkStatus();
      }).IgnoreError();
      if (!rival.ok() || was_doomed) continue;
      ++won;
      ASSERT_THAT(StoredW(At(1)), Each(pins ? 1 : 7));
      Must(Unpin(At(1)));
    }
    EXPECT_GT(won, 5);
  }
}

TEST_F(LifecycleTest, GarbageIsOnlyWhatIsOldAndProven) {
  for (int step : {1, 2}) Save(step);
  const std::string id(32, 'a');
  for (int step : {2, 3}) {
    std::filesystem::create_directories(At(step) + "/shards-" + id + "/pending");
    WriteFile(At(step) + "/shards-" + id + "/rank-00000-0.safetensors", "12345");
  }
  std::filesystem::remove(At(1) + "/.metadata");
  std::filesystem::create_directory(At(4));
  std::filesystem::create_directory(run_ + "/logs");
  const std::vector<std::string> before = ShardFilesUnder(run_);

  Collect(std::nullopt);
  std::vector<std::string> doomed;
  const v1::CleanupReply dry = Collect(0, /*dry_run=*/true);
  for (const v1::CleanupReply::Item& item : dry.items()) {
    if (item.action() == v1::CleanupReply::Item::ACTION_REMOVE) doomed.push_back(item.path());
  }
  EXPECT_THAT(doomed, ElementsAre(At(2) + "/shards-" + id, At(3) + "/shards-" + id, At(4)));
  EXPECT_EQ(ShardFilesUnder(run_), before);

  Collect(0);
  EXPECT_THAT(NamesIn(run_), ElementsAre("logs", "step-1", "step-2"));
  EXPECT_THAT(ShardFilesUnder(run_), SizeIs(4));
  EXPECT_THAT(StoredW(At(2)), Each(2));
}

}  // namespace
}  // namespace shardkeep
