// Tests of a run that others read, move or save into at the same time, and of a run that has grown
// long.
#include <filesystem>

#include "absl/strings/match.h"
#include "common/base/random_id.h"
#include "common/format/manifest_file.h"
#include "common/lifecycle/follower.h"
#include "common/lifecycle/held_lease.h"
#include "common/lifecycle/latest.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class LiveRunTest : public testing::Test {
 protected:
  std::string At(int step) const { return absl::StrCat(run_, "/step-", step); }
  SaveResult Save(int step) { return Must(job_.Save(At(step), Halves(step))[0]); }

  void ExpectFolders(const std::vector<std::string>& expected) const {
    const auto folders = [&] {
      std::vector<std::string> names = NamesIn(run_);
      std::erase_if(names, [](const std::string& name) { return name[0] == '.'; });
      return names;
    };
    Eventually([&] { return folders() == expected; });
    EXPECT_EQ(folders(), expected);
  }

  // Runs `act` once, before the first operation of the kind `when` on a path that ends with
  // `ending`.
  static void Once(FaultyFileSystem& storage, Op when, const std::string& ending,
                   const std::function<void()>& act) {
    storage.SetHook(
        [=, done = std::make_shared<std::atomic<bool>>()](Op op, const std::string& path) {
          if (op == when && absl::EndsWith(path, ending) && !done->exchange(true)) act();
          return absl::OkStatus();
        });
  }

  Cluster cluster_;
  Job job_{cluster_, 2};
  const std::string run_ = cluster_.Path("run");
  // The file system as another process sees it.
  FaultyFileSystem reader_;
};

TEST_F(LiveRunTest, ALoadInOneProcessOutlastsTheRetention) {
  Must(SetRetention(run_, {.keep_last = 1}));
  Save(1);
  State target = Halves(0)[0];
  LocalLoadOptions options;
  options.load.build_target = [&](const Metadata&, State&) { return Save(2), absl::OkStatus(); };
  Must(Load(At(1), target, options));
  EXPECT_THAT(FloatsOf(target["w"]), Each(1));
  Save(3);
  ExpectFolders({"step-3"});
}

TEST_F(LiveRunTest, ALeaseStopsARemovalThatHasNotSeenIt) {
  const std::string id = Save(1).checkpoint.id;
  std::unique_ptr<Lease> lease;
  Once(reader_, Op::kPublish, "",
       [&] { lease = Lease::OnCheckpoint(StoreFor(run_), At(1), absl::Minutes(1)); });
  EXPECT_THAT(reader_.store().Remove(At(1), id, {id}), Fails(Code::kAborted));
  EXPECT_NE(lease, nullptr);
  EXPECT_THAT(StoredW(At(1)), Each(1));
}

TEST_F(LiveRunTest, TheLeaseOfADeadReaderExpires) {
  Must(SetRetention(run_, {.keep_last = 1}));
  Save(1);
  const std::string lease = At(1) + "/" + NewLeaseName({absl::Minutes(1)});
  WriteFile(lease, "");
  Save(2);
  ExpectFolders({"step-1", "step-2"});
  std::filesystem::last_write_time(
      lease, std::filesystem::last_write_time(lease) - std::chrono::minutes(2));
  Save(3);
  ExpectFolders({"step-3"});
}

TEST_F(LiveRunTest, VerifyNeverCallsARemovedCheckpointDamaged) {
  Save(1);
  VerifyOptions options{.io = {1, 1 << 20}};
  options.on_progress = [&](uint64_t, uint64_t) { std::filesystem::remove_all(At(1)); };
  EXPECT_THAT(Verify(At(1), options), Fails(Code::kNotFound, "removed while"));
}

TEST_F(LiveRunTest, AResumeThatLosesItsCheckpointListsAgain) {
  Save(1);
  Job resuming(cluster_, 1);
  const auto replace = [&] { Save(2), std::filesystem::remove_all(At(1)); };
  State target = Halves(0)[0];
  LoadOptions options;
  options.build_target = [&, done = false](const Metadata&, State&) mutable {
    if (!std::exchange(done, true)) replace();
    return absl::OkStatus();
  };
  const LoadReport report = Must(resuming.rank(0).LoadLatest(run_, target, options)).value();
  EXPECT_EQ(report.checkpoint.step, 2);
  EXPECT_THAT(report.warnings, IsEmpty());
}

TEST_F(LiveRunTest, ARunThatTurnsOverDuringAListingIsNotTakenForANewOne) {
  Save(1);
  Once(reader_, Op::kOpen, ".metadata", [&] { Save(2), std::filesystem::remove_all(At(1)); });
  EXPECT_EQ(Must(ListRunToResume(reader_.store(), run_)).back().summary.step(), 2);
}

TEST_F(LiveRunTest, AFolderThatCannotBeReadMattersOnlyIfItMayBeTheLatest) {
  const auto latest_beside = [&](const std::string& run, const std::string& forbidden) {
    std::filesystem::create_directory(run + "/" + forbidden);
    reader_.SetHook([&](Op, const std::string& path) {
      return absl::StrContains(path, forbidden + "/") ? absl::PermissionDeniedError(path)
                                                      : absl::OkStatus();
    });
    const v1::RunSummary summary =
        SummarizeRun(reader_.store(), run, Must(ListRunToResume(reader_.store(), run)));
    reader_.SetHook(nullptr);
    std::filesystem::remove(run + "/" + forbidden);
    return summary.has_latest();
  };
  Save(5);
  EXPECT_TRUE(latest_beside(run_, "wandb"));
  EXPECT_TRUE(latest_beside(run_, "step-4"));
  EXPECT_FALSE(latest_beside(run_, "step-6"));
  const std::string by_time = cluster_.Path("by-time");
  Must(job_.Save(by_time + "/2026-12-28_23-46-59", Halves(1))[0]);
  EXPECT_TRUE(latest_beside(by_time, "wandb"));
  EXPECT_FALSE(latest_beside(by_time, "2026-12-29_08-10-05"));
}

TEST_F(LiveRunTest, TheRetentionRemovesTheSavesThatDiedBelowItsStep) {
  Must(SetRetention(run_, {.keep_last = 1}));
  for (const int step : {1, 2, 9}) {
    const std::string id = RandomId();
    Must(StoreFor(run_).Begin(At(step), id));
    WriteFile(At(step) + "/shards-" + id + "/rank-00000-0.safetensors", "half a shard");
  }
  // Shards without a manifest must stay, because they may be all that is left of a checkpoint.
  Save(3);
  std::filesystem::remove(At(3) + "/.metadata");
  Save(5);
  ExpectFolders({"step-3", "step-5", "step-9"});
}

TEST_F(LiveRunTest, AMovedRunDrawsOneWarning) {
  for (const bool made_again : {false, true}) {
    Must(SetRetention(run_, {.keep_last = 1}));
    EXPECT_THAT(Save(1).warnings, IsEmpty());
    std::filesystem::rename(run_, cluster_.Path(made_again ? "moved" : "moved too"));
    if (made_again) std::filesystem::create_directory(run_);
    EXPECT_THAT(Save(2).warnings,
                ElementsAre(AllOf(HasSubstr("moved or deleted"), HasSubstr("retention"))));
    EXPECT_THAT(Save(3).warnings, IsEmpty());
  }
}

TEST_F(LiveRunTest, TwoJobsThatTakeTurnsAreWarnedAndARestartIsNot) {
  Must(SetRetention(run_, {.keep_last = 1}));
  Job other(cluster_, 2);
  Save(1);
  EXPECT_THAT(Must(other.Save(At(20), Halves(0))[0]).warnings, IsEmpty());
  EXPECT_THAT(Save(2).warnings, ElementsAre(HasSubstr("another job is saving into this run")));
  EXPECT_THAT(Must(other.Save(At(21), Halves(0))[0]).warnings, ElementsAre(HasSubstr("step-2.")));
  EXPECT_THAT(Save(3).warnings, IsEmpty());
}

TEST_F(LiveRunTest, ALongRunCostsASaveNoMoreOpensThanAShortOne) {
  const auto opens_of_a_save = [&](int step) {
    std::atomic<int> opens = 0;
    cluster_.storage().SetHook([&](Op op, const std::string&) {
      opens += op == Op::kOpen || op == Op::kStat || op == Op::kList ? 1 : 0;
      return absl::OkStatus();
    });
    Save(step);
    cluster_.storage().SetHook(nullptr);
    return opens.load();
  };
  Save(1);
  int step = 1;
  std::vector<int> opens;
  for (const uint32_t length : {40, 240}) {
    Must(SetRetention(run_, {.keep_last = length}));
    while (NamesIn(run_).size() <= length) {
      std::filesystem::copy(At(step), At(step + 1), std::filesystem::copy_options::recursive);
      v1::Manifest manifest = Must(ReadManifest(LocalFileSystem(), At(++step)));
      manifest.mutable_commit()->set_step(step);
      WriteFile(At(step) + "/.metadata", EncodeManifest(manifest));
    }
    Save(++step);
    ASSERT_TRUE(Eventually([&] { return NamesIn(run_).size() == length + 1; }));
    opens.push_back(opens_of_a_save(++step));
  }
  EXPECT_LE(opens[1], opens[0] + 20);
}

TEST_F(LiveRunTest, FindingTheLatestReadsOnlyOneManifestWhole) {
  State state = Mapping();
  for (int i = 0; i < 3000; ++i) state[absl::StrCat("a long name for a value, ", i)] = i;
  for (int step = 1; step <= 10; ++step) SaveAlone(cluster_, At(step), state);
  EXPECT_EQ(Must(ListRunToResume(reader_.store(), run_)).back().summary.step(), 10);
  EXPECT_LT(reader_.bytes_read(), 2 * std::filesystem::file_size(At(10) + "/.metadata"));
}

TEST_F(LiveRunTest, AFollowersLeaseDoesNotRecreateARunThatHasMoved) {
  const std::unique_ptr<Lease> lease = Lease::OnRun(StoreFor(run_), run_, {absl::Minutes(1)});
  ASSERT_NE(lease, nullptr);
  std::filesystem::rename(run_, run_ + ".old");
  lease->SetAfter(absl::Now());
  EXPECT_FALSE(std::filesystem::exists(run_));
}

TEST_F(LiveRunTest, AFollowerThatCannotWriteGoesOnUnprotected) {
  Save(1);
  reader_.SetHook([](Op op, const std::string& path) {
    const bool writes = op == Op::kCreate || op == Op::kMakeFolder || op == Op::kRemove;
    return writes ? absl::PermissionDeniedError(path) : absl::OkStatus();
  });
  Follower follower = Must(Follower::Start(reader_.store(), run_, {0, 4, absl::Minutes(1)}));
  EXPECT_FALSE(follower.protects_waiting());
  EXPECT_FALSE(Must(follower.Next()).value().is_protected);
  EXPECT_FALSE(Must(follower.Next()).has_value());
}

}  // namespace
}  // namespace shardkeep
