#include <filesystem>

#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class LoadLatestTest : public testing::Test {
 protected:
  std::string At(int step) const { return absl::StrCat(run_, "/step-", step); }

  void Save(int step) {
    std::vector<State> states = Halves(step);
    for (State& state : states) state["step"] = step;
    Must(job_.Save(At(step), states)[0]);
  }

  // Damages a file that only rank 1 reads.
  void DamageShard(int step) { FlipBits(ShardFilesUnder(At(step)).at(1), 4096, 1); }

  auto Resume(const LoadOptions& options = {}) {
    for (State& target : targets_) target["step"] = 0;
    return job_.OnAll([&](int r) { return job_.rank(r).LoadLatest(run_, targets_[r], options); });
  }

  Cluster cluster_;
  Job job_{cluster_, 2};
  const std::string run_ = cluster_.Path("run");
  std::vector<State> targets_ = Halves(0);
};

TEST_F(LoadLatestTest, ANewRunHasNothing) {
  for (const auto& resumed : Resume()) EXPECT_FALSE(Must(resumed).has_value());
  const std::string id(32, '0');
  // Create what failed saves leave, both before their clean-up and in the middle of it.
  for (const auto& [step, mark] :
       {std::pair(5, "/shards-" + id + "/pending"), std::pair(6, "/abandoned-" + id)}) {
    const std::string shards = At(step) + "/shards-" + id;
    std::filesystem::create_directories(shards);
    WriteFile(At(step) + mark, "");
    WriteFile(shards + "/rank-00000-0.safetensors", "1");
  }
  std::filesystem::create_directories(run_ + "/workspace/.metadata");
  for (const auto& resumed : Resume()) EXPECT_FALSE(Must(resumed).has_value());
}

TEST_F(LoadLatestTest, AllRanksFallBackPastEachKindOfDamage) {
  for (int step : {9, 10, 20, 30, 40}) Save(step);
  DamageShard(20);
  std::filesystem::remove(ShardFilesUnder(At(30))[0]);
  FlipBits(At(40) + "/.metadata", 20, 1);
  int accepted = 0;
  std::mutex mu;
  LoadOptions options;
  options.accept = [&](State&) {
    const std::lock_guard lock(mu);
    ++accepted;
    return absl::OkStatus();
  };
  for (const auto& resumed : Resume(options)) {
    const LoadReport report = Must(resumed).value();
    EXPECT_EQ(report.checkpoint.step, 10);
    EXPECT_THAT(report.warnings,
                ElementsAre(HasSubstr(At(40)), HasSubstr(At(30)), HasSubstr(At(20))));
  }
  EXPECT_EQ(accepted, 2);
  for (State& target : targets_) {
    EXPECT_THAT(FloatsOf(target["w"]), Each(10));
    EXPECT_EQ(target["step"].as<int64_t>(), 10);
  }
}

TEST_F(LoadLatestTest, ALostManifestIsDamageAndNoFreshStart) {
  for (int step : {1, 2}) Save(step);
  std::filesystem::remove(At(2) + "/.metadata");
  EXPECT_THAT(Must(Resume()[1]).value().warnings, ElementsAre(HasSubstr("has lost its .metadata")));
  std::filesystem::remove(At(1) + "/.metadata");
  EXPECT_THAT(Resume(), Each(Fails(Code::kDataLoss, "every checkpoint")));
}

TEST_F(LoadLatestTest, AVolumeThatIsAwayIsNoFreshStart) {
  std::filesystem::create_directory_symlink(cluster_.Path("volume/run"), run_);
  EXPECT_THAT(Resume(), Each(Fails(Code::kFailedPrecondition, "leads nowhere")));
  std::filesystem::remove(run_);
  Save(2);
  std::filesystem::create_directory_symlink(cluster_.Path("volume/step-1"), At(1));
  EXPECT_THAT(Resume(), Each(Ok()));
  std::filesystem::create_directory_symlink(cluster_.Path("volume/step-3"), At(3));
  EXPECT_THAT(Resume(), Each(Fails(Code::kFailedPrecondition, "step-3")));
}

TEST_F(LoadLatestTest, OnlyProvenDamageIsPassedOver) {
  for (int step : {1, 2}) Save(step);
  for (const Code code : {Code::kDeadlineExceeded, Code::kUnavailable, Code::kPermissionDenied}) {
    job_.storage(1).FailNext(Op::kRead, {code, "hiccup"});
    EXPECT_THAT(Resume(), Each(Fails(code, "hiccup", "step-2")));
    job_.storage(0).SetHook([&](Op op, const std::string&) {
      return op == Op::kOpen ? absl::Status(code, "listing") : absl::OkStatus();
    });
    EXPECT_THAT(Resume(), Each(Fails(code, "listing")));
    job_.storage(0).SetHook(nullptr);
  }
  LoadOptions options;
  options.accept = [](State&) { return absl::DataLossError("the program's own"); };
  EXPECT_THAT(Resume(options), Each(Fails(Code::kDataLoss, "the program's own")));
  EXPECT_THAT(FloatsOf(targets_[0]["w"]), Each(2));
  targets_[1]["extra"] = 1;
  EXPECT_THAT(Resume(), Each(Fails(Code::kInvalidArgument, "extra", "step-2")));
}

TEST_F(LoadLatestTest, OnlyTheVersionThatWasReadIsMarked) {
  for (int step : {1, 2}) Save(step);
  DamageShard(2);
  // Rank 1 has found the damage, and a good save replaces the checkpoint before it is marked.
  Job other(cluster_, 2);
  std::vector<State> good = Halves(5);
  for (State& state : good) state["step"] = 2;
  std::atomic<bool> replaced = false;
  job_.storage(1).SetHook([&](Op op, const std::string&) {
    if (op == Op::kCreate && !replaced.exchange(true)) Must(other.Save(At(2), good)[0]);
    return absl::OkStatus();
  });
  for (const auto& resumed : Resume()) EXPECT_EQ(Must(resumed).value().checkpoint.step, 2);
  EXPECT_THAT(FloatsOf(targets_[1]["w"]), Each(5));
  EXPECT_TRUE(replaced);
  EXPECT_THAT(Must(ListCheckpoints(run_)).back().status, Ok());
  EXPECT_THAT(StoredW(At(2)), Each(5));
}

TEST_F(LoadLatestTest, AFileThatOneHostCannotSeeLeavesNoMark) {
  for (int step : {1, 2}) Save(step);
  job_.storage(1).SetHook([&](Op op, const std::string& path) {
    const bool hidden = op == Op::kOpen && absl::StartsWith(path, At(2) + "/shards-");
    return hidden ? absl::NotFoundError("a stale cache") : absl::OkStatus();
  });
  for (const auto& resumed : Resume()) EXPECT_EQ(Must(resumed).value().checkpoint.step, 1);
  EXPECT_THAT(Must(ListCheckpoints(run_)).back().status, Ok());
}

TEST_F(LoadLatestTest, ARunThatIsAllDamagedIsNoFreshStart) {
  Save(1);
  DamageShard(1);
  EXPECT_THAT(Resume(), Each(Fails(Code::kDataLoss, "every checkpoint", "step-1")));
  State target;
  EXPECT_THAT(Job(cluster_, 1).rank(0).LoadLatest(At(1), target, {}),
              Fails(Code::kInvalidArgument, "is itself a checkpoint"));
}

TEST_F(LoadLatestTest, NoLeafIsLeftWithPartsOfTheDamagedOne) {
  Save(1);
  std::vector<State> states = Halves(2);
  states[0]["new"] = Floats({2});
  Must(job_.Save(At(2), states)[0]);
  DamageShard(2);
  targets_[0]["never saved"] = Floats({0});
  EXPECT_THAT(Resume({.allow_partial = true}), Each(Ok()));
  targets_[0]["new"] = Floats({0});
  EXPECT_THAT(Resume({.allow_partial = true}),
              Each(Fails(Code::kDataLoss, "'new'", "shardkeep rm")));
}

TEST_F(LoadLatestTest, OneThatIsPrunedAfterTheListingIsNoError) {
  Save(1);
  Save(2);
  std::filesystem::rename(At(2), cluster_.Path("aside"));
  std::once_flag once;
  cluster_.storage().SetHook([&](Op, const std::string& path) {
    if (!absl::StartsWith(path, At(1))) return absl::OkStatus();
    std::call_once(once, [&] {
      std::filesystem::remove_all(At(1));
      std::filesystem::rename(cluster_.Path("aside"), At(2));
    });
    return absl::OkStatus();
  });
  for (const auto& resumed : Resume()) EXPECT_EQ(Must(resumed).value().checkpoint.step, 2);
  cluster_.storage().SetHook(nullptr);
}

}  // namespace
}  // namespace shardkeep
