#include "absl/time/clock.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

// Returns the steps at which each rank is told to save. Rank 0 runs `meanwhile` before each of its
// steps.
std::vector<std::vector<int>> StepsSaved(Job& job, int steps,
                                         const std::function<void(int)>& meanwhile) {
  return job.OnAll([&](int r) {
    std::vector<int> saved;
    for (int step = 1; step <= steps; ++step) {
      if (r == 0) meanwhile(step);
      // The step numbers repeat, as they do in a job that has rolled back.
      const bool due = Must(job.rank(r).ShouldSave(step % 70));
      if (Must(job.rank(r).ShouldSave(step % 70)) != due)
        throw std::logic_error("it changed its mind");
      if (due) saved.push_back(step);
      Must(job.rank(r).collectives().Barrier());
    }
    return saved;
  });
}

TEST(ShouldSaveTest, APreemptionReachesAllRanksAtOneStepAcrossARestart) {
  Cluster cluster;
  Job job(cluster, 3);
  const auto saved = StepsSaved(job, 150, [&](int step) {
    if (step == 50) Preempt();
  });
  ASSERT_THAT(saved[0],
              ElementsAre(AllOf(testing::Ge(50), testing::Le(51 + SaveScheduler::kMaxStepsAhead))));
  EXPECT_THAT(saved, Each(saved[0]));
  EXPECT_THAT(job.OnAll([&](int r) { return job.rank(r).preempted() ? 1 : 0; }), Each(1));

  cluster.Restart(/*keep_catalog=*/false);
  const auto later = StepsSaved(job, 60, [&](int step) {
    if (step == 1) raise(SIGUSR1);
  });
  ASSERT_THAT(later[0], SizeIs(1));
  EXPECT_THAT(later, Each(later[0]));
}

TEST(ShouldSaveTest, GrantedStepsNeedNoCoordinator) {
  Cluster cluster;
  Job job(cluster, 1,
          [](ClientOptions& options) { options.coordinator_timeout = absl::Milliseconds(500); });
  int step = 0;
  while (step < 100) Must(job.rank(0).ShouldSave(++step));
  absl::SleepFor(absl::Seconds(1));  // Allow time for several polls.
  cluster.Stop();
  absl::StatusOr<bool> due;
  while ((due = job.rank(0).ShouldSave(++step)).ok()) {
  }
  EXPECT_THAT(due, Fails(Code::kUnavailable, "has not answered"));
  EXPECT_GT(step, 101);
  EXPECT_LE(step, 101 + SaveScheduler::kMaxStepsAhead);
}

TEST(ShouldSaveTest, ARankThatNeverCallsIsNamed) {
  Cluster cluster;
  Job job(cluster, 3, [](ClientOptions& options) { options.timeout = absl::Milliseconds(200); });
  EXPECT_THAT(job.rank(1).ShouldSave(1), Fails(Code::kDeadlineExceeded, "Missing: 0, 2"));
}

TEST(ShouldSaveTest, AnEarlierHandlerStillRunsAndComesBack) {
  static std::atomic<int> handled;
  const auto handler = [](int) { ++handled; };
  const auto original = std::signal(SIGUSR2, handler);
  const uint64_t before = Preemptions();
  {
    const SignalTrap trap({SIGUSR2});
    raise(SIGUSR2);
  }
  raise(SIGUSR2);
  EXPECT_EQ(handled, 2);
  EXPECT_EQ(Preemptions(), before + 1);
  AnswerPreemptions(Preemptions());
  std::signal(SIGUSR2, original);
  EXPECT_THAT(Must(ParseSignals("sigterm, USR2")), ElementsAre(SIGTERM, SIGUSR2));
  EXPECT_THAT(Must(ParseSignals("none")), IsEmpty());
  EXPECT_THAT(ParseSignals("KILL"), Fails(Code::kInvalidArgument, "'KILL'"));
}

}  // namespace
}  // namespace shardkeep
