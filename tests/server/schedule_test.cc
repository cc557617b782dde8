#include "server/rendezvous/schedule.h"

#include <array>
#include <map>

#include "tests/support/arrays.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

// A rank's side of the protocol, written independently of the client's implementation.
struct PacedRank {
  v1::PaceRequest told;
  // The ticks at which the rank saved, each with whether it was preempted.
  std::map<uint64_t, bool> saves = {};

  PacedRank(int rank, int world_size, const std::string& launch = "launch") {
    told.mutable_caller()->mutable_attempt()->set_job("job");
    told.mutable_caller()->mutable_attempt()->set_launch(launch);
    told.mutable_caller()->set_rank(rank);
    told.set_world_size(world_size);
  }

  void Poll(Schedule& schedule, uint64_t ahead, bool lose_reply = false) {
    told.set_wanted(told.tick() + ahead);
    const v1::PaceReply reply = Must(schedule.Pace(told));
    if (lose_reply) return;
    told.set_granted(std::max(told.granted(), reply.granted()));
    told.mutable_due()->MergeFrom(reply.due());
    if (told.due_size() > 16) told.mutable_due()->DeleteSubrange(0, told.due_size() - 16);
  }

  // Advances one tick. Returns false if the next tick has not been granted.
  bool Step() {
    if (told.tick() == told.granted()) return false;
    told.set_tick(told.tick() + 1);
    told.set_step(10 * static_cast<int64_t>(told.tick()));
    for (const v1::DueTick& due : told.due()) {
      if (due.tick() != told.tick()) continue;
      saves[due.tick()] = due.preempted();
      if (due.preempted()) told.set_preempted(false);
    }
    return true;
  }

  void RunTo(uint64_t tick, Schedule& schedule) {
    while (told.tick() < tick) {
      Poll(schedule, 3);
      ASSERT_TRUE(Step());
    }
  }
};

TEST(ScheduleTest, AllRanksSaveAtTheSameTicksThroughLostRepliesAndRestarts) {
  size_t saves = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    TickClock clock;
    std::optional<Schedule> schedule(clock);
    std::vector<PacedRank> ranks;
    const int world_size = static_cast<int>(dice.Roll(1, 5));
    ranks.reserve(world_size);
    for (int r = 0; r < world_size; ++r) ranks.emplace_back(r, world_size);
    for (int event = 0; event < 400; ++event) {
      PacedRank& rank = ranks[dice.Roll(0, world_size - 1)];
      if (dice.OneIn(60)) schedule.emplace(clock);
      if (dice.OneIn(70)) schedule->RequestSave("job").IgnoreError();
      if (dice.OneIn(150)) rank.told.set_preempted(true);
      dice.OneIn(2) ? rank.Poll(*schedule, dice.Roll(0, 6), dice.OneIn(4)) : void(rank.Step());
    }
    for (PacedRank& rank : ranks) rank.Poll(*schedule, 0);
    for (PacedRank& rank : ranks) rank.Poll(*schedule, 0);
    for (PacedRank& rank : ranks) rank.RunTo(500, *schedule);
    for (const PacedRank& rank : ranks) {
      ASSERT_EQ(rank.saves, ranks[0].saves);
      ASSERT_FALSE(rank.told.preempted()) << "a signal was never answered";
    }
    saves += ranks[0].saves.size();
  }
  EXPECT_GT(saves, 1000);
}

class TwoPacedRanks : public testing::Test {
 protected:
  TickClock clock_;
  Schedule schedule_{clock_};
  std::array<PacedRank, 2> ranks_ = {PacedRank(0, 2), PacedRank(1, 2)};
};

TEST_F(TwoPacedRanks, NothingIsGrantedUntilAllHaveCalled) {
  ranks_[0].Poll(schedule_, 5);
  EXPECT_FALSE(ranks_[0].Step());
  ranks_[0].told.set_name_absent(true);
  EXPECT_THAT(Must(schedule_.Pace(ranks_[0].told)).absent().bounds(), ElementsAre(1, 1));
  ranks_[1].Poll(schedule_, 5);
  EXPECT_EQ(ranks_[1].told.granted(), 5);
}

TEST_F(TwoPacedRanks, ARequestTakesTheFirstTickThatNobodyHas) {
  ranks_[0].Poll(schedule_, 0);
  ranks_[1].RunTo(4, schedule_);
  ranks_[1].Poll(schedule_, 3);
  const v1::SaveReply reply = Must(schedule_.RequestSave("job"));
  EXPECT_EQ(reply.step(), 40);
  EXPECT_EQ(reply.within_steps(), 4);
  EXPECT_TRUE(schedule_.Launches().at(0).save_requested);
  for (PacedRank& rank : ranks_) {
    rank.RunTo(20, schedule_);
    EXPECT_THAT(rank.saves, ElementsAre(testing::Pair(8, false)));
  }
  EXPECT_FALSE(schedule_.Launches().at(0).save_requested);
}

TEST_F(TwoPacedRanks, ASignalOnEveryRankMakesOneSave) {
  ranks_[0].Poll(schedule_, 0);
  ranks_[1].Poll(schedule_, 2);
  for (PacedRank& rank : ranks_) {
    rank.told.set_preempted(true);
    rank.RunTo(20, schedule_);
    EXPECT_THAT(rank.saves, ElementsAre(testing::Pair(3, true)));
  }
}

TEST_F(TwoPacedRanks, ARequestThatNobodyWouldHearIsRefused) {
  EXPECT_THAT(schedule_.RequestSave("job"), Fails(Code::kFailedPrecondition, "should_save"));
  ranks_[0].Poll(schedule_, 1);
  EXPECT_THAT(schedule_.RequestSave("jo"), Fails(Code::kFailedPrecondition));
  EXPECT_THAT(schedule_.RequestSave("job"), Ok());
  clock_.Advance(absl::Minutes(1));
  EXPECT_THAT(schedule_.RequestSave("job"), Fails(Code::kFailedPrecondition));
}

TEST_F(TwoPacedRanks, ARankIsAbsentOnlyWhileOthersAreHeard) {
  ranks_[1].told.set_host("node-1");
  ranks_[0].Poll(schedule_, 1);
  clock_.Advance(absl::Seconds(4));
  ranks_[0].Poll(schedule_, 1);
  EXPECT_EQ(schedule_.Launches()[0].absent.at(0).state(), v1::RankReport::STATE_MISSING);
  ranks_[1].Poll(schedule_, 1);
  EXPECT_THAT(schedule_.Launches()[0].absent, IsEmpty());
  clock_.Advance(absl::Seconds(4));
  EXPECT_THAT(schedule_.Launches()[0].absent, IsEmpty());
  ranks_[0].Poll(schedule_, 1);
  const v1::RankReport silent = schedule_.Launches()[0].absent.at(0);
  EXPECT_EQ(silent.host(), "node-1");
  EXPECT_EQ(silent.unheard_seconds(), 4);
}

TEST_F(TwoPacedRanks, ASaveIsOwedUntilOneEndsAfterItsTick) {
  for (PacedRank& rank : ranks_) rank.Poll(schedule_, 3);
  EXPECT_FALSE(schedule_.OwesSave());
  Must(schedule_.RequestSave("job"));
  schedule_.RecordSave("job", "launch");  // This regular save ends before the requested tick.
  for (PacedRank& rank : ranks_) rank.RunTo(10, schedule_);
  EXPECT_TRUE(schedule_.OwesSave());
  schedule_.RecordSave("job", "launch");
  EXPECT_FALSE(schedule_.OwesSave());
}

TEST_F(TwoPacedRanks, MalformedCallsAreRefused) {
  ranks_[0].Poll(schedule_, 1);
  EXPECT_THAT(schedule_.Pace(PacedRank(2, 3).told), Fails(Code::kInvalidArgument, "world size 3"));
  EXPECT_THAT(schedule_.Pace(PacedRank(2, 2).told), Fails(Code::kInvalidArgument, "outside"));
  ranks_[0].told.set_wanted(UINT64_MAX);
  EXPECT_THAT(schedule_.Pace(ranks_[0].told), Fails(Code::kResourceExhausted));
}

}  // namespace
}  // namespace shardkeep
