#include "common/base/text.h"
#include "common/protocol/operator_text.h"
#include "server/base/log.h"
#include "server/status/metrics.h"
#include "tests/server/rig.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

using Attempted = v1::AttemptSummary;

class StatusTest : public testing::Test {
 protected:
  StatusTest() {
    for (int r = 0; r < 4; ++r) ranks_.emplace_back(rig_, r, 4);
  }

  // Begins a save in which only the first `count` ranks send their plans.
  void Call(const std::string& name, int count = 4) {
    for (int r = 0; r < 4; ++r) {
      ranks_[r].Begin(name, Mapping{{"w", Floats(400, 100 * r, std::vector<float>(100))}});
      if (r < count) ranks_[r].Send();
    }
    Settle(ranks_, /*write=*/false);
  }

  void Save(const std::string& name) {
    Call(name);
    Settle(ranks_, /*write=*/true);
  }

  // Each second, each rank in `paces` reports that it has written that many more of its 400 bytes.
  void Write(int seconds, const std::map<int, int>& paces) {
    for (int second = 1; second <= seconds; ++second) {
      rig_.Advance(absl::Seconds(1));
      for (const auto& [r, pace] : paces)
        ranks_[r].Heartbeat(v1::PHASE_WRITING, second * pace, 400);
    }
  }

  v1::JobStatus TheJob() {
    v1::StatusRequest request;
    request.set_with_rank_maps(true);
    return Must(rig_.operations().GetStatus(request)).jobs().at(0);
  }
  v1::AttemptStatus InFlight() { return TheJob().in_flight().at(0); }
  v1::HistoryReply Ended(const v1::HistoryRequest& request = {}) {
    return Must(rig_.operations().ListHistory(request));
  }

  Rig rig_;
  std::vector<Puppet> ranks_;
};

TEST_F(StatusTest, AMissingRankHasTheHostOfItsLastCall) {
  Save("run/step-1");
  Call("run/step-2", 3);
  const v1::AttemptStatus status = InFlight();
  EXPECT_EQ(status.rank_map(), "DDDM");
  EXPECT_EQ(status.attempt().state(), Attempted::STATE_GATHERING);
  EXPECT_EQ(status.attempt().step(), 2);
  ASSERT_THAT(status.laggards(), SizeIs(1));
  EXPECT_EQ(status.laggards(0).rank(), 3);
  EXPECT_EQ(status.laggards(0).host(), "node-1");
  EXPECT_EQ(TheJob().last_commit().path(), rig_.Path("run/step-1"));
  EXPECT_EQ(TheJob().run(), rig_.Path("run"));
}

TEST_F(StatusTest, SlowAndSilentRanksAreToldFromThoseThatKeepPace) {
  Call("run/step-1");
  EXPECT_EQ(InFlight().rank_map(), "0000");
  EXPECT_EQ(InFlight().attempt().total_bytes(), 1600);
  Write(4, {{0, 50}, {1, 30}, {2, 10}});
  const v1::AttemptStatus status = InFlight();
  EXPECT_EQ(status.rank_map(), "53LS");
  EXPECT_EQ(status.attempt().done_bytes(), 360);
  ASSERT_THAT(status.laggards(), SizeIs(2));
  EXPECT_EQ(status.laggards(0).rank(), 3);
  EXPECT_EQ(status.laggards(0).unheard_seconds(), 4);
  EXPECT_EQ(status.laggards(1).done_bytes(), 40);
}

TEST_F(StatusTest, RanksThatAreAllSlowBlameNobody) {
  Call("run/step-1");
  Write(10, {{0, 0}, {1, 0}, {2, 0}, {3, 0}});
  EXPECT_EQ(InFlight().rank_map(), "0000");
  EXPECT_EQ(InFlight().stalled_seconds(), 10);
}

TEST_F(StatusTest, ARankThatHasReportedIsNeverSilent) {
  Call("run/step-1");
  ranks_[0].WriteAndReport();
  Write(5, {{1, 50}, {2, 50}, {3, 50}});
  EXPECT_EQ(InFlight().rank_map(), "D666");
}

TEST_F(StatusTest, RanksComeInPages) {
  Call("run/step-1", 1);
  v1::RanksRequest request;
  request.set_job("job");
  request.set_launch("launch");
  request.set_number(1);
  request.mutable_page()->set_size(3);
  const v1::RanksReply first = Must(rig_.operations().ListRanks(request));
  request.mutable_page()->set_token(first.next_page_token());
  const v1::RanksReply second = Must(rig_.operations().ListRanks(request));
  EXPECT_THAT(first.ranks(), SizeIs(3));
  ASSERT_THAT(second.ranks(), SizeIs(1));
  EXPECT_EQ(second.ranks(0).rank(), 3);
  EXPECT_EQ(second.next_page_token(), "");
  request.mutable_page()->set_token("x");
  EXPECT_THAT(rig_.operations().ListRanks(request), Fails(Code::kInvalidArgument, "page token"));
}

TEST_F(StatusTest, AnAbortFailsAllRanksAndIsRemembered) {
  v1::AbortRequest request;
  request.set_job("job");
  request.set_reason("bad \x1b[31mdisk");
  EXPECT_THAT(rig_.operations().Abort(request), Fails(Code::kNotFound, "no attempt in flight"));
  Call("run/step-1");
  EXPECT_THAT(Must(rig_.operations().Abort(request)).attempts(), SizeIs(1));
  rig_.Advance(absl::ZeroDuration());
  Settle(ranks_, /*write=*/true);
  for (Puppet& rank : ranks_) {
    EXPECT_THAT(rank.exchange().result(), Fails(Code::kCancelled, "aborted it: bad \\x1b[31mdisk"));
  }
  EXPECT_THAT(ShardFilesUnder(rig_.Path("run")), IsEmpty());
  EXPECT_EQ(TheJob().failed_saves(), 1);
  EXPECT_EQ(TheJob().last_failure().code(), "CANCELLED");
  Save("run/step-1");
  EXPECT_EQ(TheJob().failed_saves(), 0);
  EXPECT_FALSE(TheJob().has_last_failure());
}

TEST_F(StatusTest, TheHistoryOutlivesARestartAndListsAnAttemptOnce) {
  for (const char* name : {"a/step-1", "b/step-2", "a/step-3"}) Save(name);
  rig_.Restart(/*keep_catalog=*/true);
  ranks_[0].Send();  // The rank calls again, as if it had missed the outcome.
  ASSERT_TRUE(ranks_[0].Receive());
  EXPECT_EQ(TheJob().last_commit().step(), 3);

  v1::HistoryRequest request;
  request.mutable_page()->set_size(1);
  request.mutable_filter()->set_run(rig_.Path("a/"));
  std::vector<int64_t> steps;
  do {
    const v1::HistoryReply page = Ended(request);
    for (const Attempted& attempt : page.attempts()) steps.push_back(attempt.step());
    request.mutable_page()->set_token(page.next_page_token());
  } while (!request.page().token().empty());
  EXPECT_THAT(steps, ElementsAre(3, 1));
}

TEST_F(StatusTest, ADrainFinishesWhatIsInFlightAndPutsOffTheRest) {
  Call("run/step-1", 3);
  rig_.coordinator().BeginDrain([](const v1::AttemptId&) { return false; });
  EXPECT_TRUE(rig_.coordinator().busy());
  ranks_[3].Send();
  Settle(ranks_, /*write=*/true);
  EXPECT_THAT(ranks_[0].exchange().result(), Ok());
  ranks_[0].Begin("run/step-2", Mapping{{"a", 1}});
  EXPECT_TRUE(rig_.Send(ranks_[0].exchange().request())->value().has_retry());
  EXPECT_FALSE(rig_.coordinator().busy());
}

TEST(HistoryTest, ItIsBoundedInMemoryAndInTheCatalog) {
  QuietLog();
  const std::unique_ptr<Catalog> catalog = Must(Catalog::OpenInMemory());
  const std::unique_ptr<History> history = Must(History::Open(*catalog, nullptr));
  Attempted attempt;
  attempt.set_state(Attempted::STATE_SUCCEEDED);
  for (size_t i = 0; i < History::kAttemptsKept + 5; ++i) {
    attempt.set_job(absl::StrCat(i % 2000));
    attempt.set_number(i);
    attempt.mutable_started_at()->set_seconds(static_cast<int64_t>(i));
    history->Add(attempt)();
  }
  const auto stored = Must(catalog->FindHistory());
  EXPECT_EQ(stored.size(), History::kAttemptsKept);
  EXPECT_EQ(stored.begin()->second.number(), 5);
  EXPECT_EQ(history->Jobs().size(), History::kJobsKept);
  EXPECT_TRUE(history->Jobs().contains("4"));
}

TEST(MetricsTest, NamesAreEscapedAndTheirNumberIsBounded) {
  v1::StatusReply status;
  status.add_jobs()->set_name("a\"b\\c} 1");
  for (int i = 0; i < 500; ++i) status.add_jobs()->set_name(absl::StrCat(i));
  const std::string text = Metrics().Render(status, {});
  EXPECT_THAT(text, HasSubstr(R"(shardkeep_failed_saves{training_job="a\"b\\c} 1"} 0)"));
  EXPECT_THAT(text, HasSubstr(R"(training_job="62")"));
  EXPECT_THAT(text, testing::Not(HasSubstr(R"(training_job="63")")));
}

TEST(PathTextTest, AnyPathComesBack) {
  Dice dice(1);
  for (int i = 0; i < 2000; ++i) {
    std::string name = "x" + dice.Bytes(dice.Roll(0, 6));
    std::erase_if(name, [](char c) { return c == '/' || c == '\0'; });
    const std::string text = PathToText("/" + name);
    ASSERT_TRUE(IsUtf8(text));
    ASSERT_EQ(Must(PathFromText(text)), "/" + name);
  }
  EXPECT_THAT(PathFromText("run"), Fails(Code::kInvalidArgument, "not absolute"));
}

}  // namespace
}  // namespace shardkeep
