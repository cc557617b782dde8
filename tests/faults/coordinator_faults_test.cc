// Tests of real clients whose coordinator, or one of whose ranks, goes away.
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class CoordinatorFaults : public testing::Test {
 protected:
  // Runs `event` once, when rank 0 first does `op`.
  void When(Job& job, Op op, const std::function<void()>& event) {
    job.storage(0).SetHook([this, op, event](Op now, const std::string&) {
      if (now == op && !fired_.exchange(true)) event();
      return absl::OkStatus();
    });
  }

  Cluster cluster_;
  const std::string path_ = cluster_.Path("step-1");
  std::atomic<bool> fired_ = false;
};

TEST_F(CoordinatorFaults, ASaveAndALoadRideOutARestart) {
  Job job(cluster_, 2);
  for (bool keep_catalog : {true, false}) {
    const float number = keep_catalog ? 1 : 2;
    When(job, Op::kWrite, [&] { cluster_.Restart(keep_catalog); });
    ASSERT_THAT(job.Save(path_, Halves(number)), Each(Ok()));
    EXPECT_TRUE(fired_.exchange(false));

    When(job, Op::kRead, [&] { cluster_.Restart(keep_catalog); });
    std::vector<State> targets = Halves(0);
    ASSERT_THAT(job.Load(path_, targets), Each(Ok()));
    EXPECT_TRUE(fired_.exchange(false));
    for (State& target : targets) EXPECT_THAT(FloatsOf(target["w"]), Each(number));
  }
}

TEST_F(CoordinatorFaults, ARankThatReportedAndNeverHearsBackDoesNotKnow) {
  Job job(cluster_, 1,
          [](ClientOptions& options) { options.coordinator_timeout = absl::Seconds(2); });
  When(job, Op::kWrite, [&] { cluster_.Stop(); });
  const State state = Mapping{{"w", Floats({1})}};
  EXPECT_THAT(job.Save(path_, {state}), Each(Fails(Code::kUnknown, "may or may not")));
  EXPECT_THAT(job.Save(path_, {state}), Each(Fails(Code::kUnavailable, "has not answered")));
  EXPECT_THAT(
      Client::Connect({.address = cluster_.address(), .connect_timeout = absl::Milliseconds(100)}),
      Fails(Code::kUnavailable, cluster_.address(), "shardkeepd"));
}

TEST_F(CoordinatorFaults, ARankThatNeverCallsIsNamed) {
  Job job(cluster_, 2, [](ClientOptions& options) { options.timeout = absl::Seconds(1); });
  EXPECT_THAT(job.rank(0).Save(path_, Halves(1)[0], {}),
              Fails(Code::kDeadlineExceeded, "Missing: 1 (never joined)"));
}

TEST_F(CoordinatorFaults, ADaemonThatCannotStartSaysWhy) {
  const TempFolder folder;
  const auto start = [&](const std::string& listen, const std::string& root) {
    return Daemon::Start({listen, folder / "catalog", {root}}).status();
  };
  EXPECT_THAT(start(cluster_.address(), folder.path()), Fails(Code::kUnavailable, "port is taken"));
  EXPECT_THAT(start("127.0.0.1:0", folder / "unmounted"),
              Fails(Code::kNotFound, "--root", "unmounted"));
  // The root is missing too, so that nothing would listen even if this check were lost.
  EXPECT_THAT(start("0.0.0.0:0", folder / "unmounted"),
              Fails(Code::kInvalidArgument, "--insecure"));
}

}  // namespace
}  // namespace shardkeep
