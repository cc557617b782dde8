#include "common/format/checksum.h"
#include "common/format/manifest_file.h"
#include "tests/server/rig.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class RendezvousTest : public testing::Test {
 protected:
  std::vector<Puppet> Launch(int world_size, const std::string& launch = "launch") {
    std::vector<Puppet> ranks;
    ranks.reserve(world_size);
    for (int r = 0; r < world_size; ++r) ranks.emplace_back(rig_, r, world_size, launch);
    return ranks;
  }

  // Returns a state with the rank's one element of "w", and with enough other tensors that the rank
  // sends its table only on request.
  static State Part(const Puppet& rank, float number) {
    State state;
    state["w"] = Floats(rank.options.world_size, rank.options.rank, {number});
    for (int i = 0; i < 100; ++i) state["model"][i] = State(*state.Find("w"));
    return state;
  }

  // Advances all ranks until they have their finished plans.
  static void Plan(std::vector<Puppet>& ranks, const std::string& name, float number) {
    for (Puppet& rank : ranks) {
      rank.Begin(name, Part(rank, number));
      rank.Send();
    }
    Settle(ranks, /*write=*/false);
  }

  static std::vector<absl::Status> Finish(std::vector<Puppet>& ranks) {
    Settle(ranks, /*write=*/true);
    std::vector<absl::Status> results;
    results.reserve(ranks.size());
    for (Puppet& rank : ranks) {
      results.push_back(rank.done() ? rank.exchange().result().status()
                                    : absl::CancelledError("waiting"));
    }
    return results;
  }

  static int CountSent(const std::vector<Puppet>& ranks,
                       bool (*test)(const v1::StepRequest::Plan&)) {
    int count = 0;
    for (const Puppet& rank : ranks) {
      for (const v1::StepRequest& request : rank.sent()) count += test(request.plan()) ? 1 : 0;
    }
    return count;
  }

  Rig rig_;
};

TEST_F(RendezvousTest, ACommitIsInTheCatalogAndInTheManifest) {
  std::vector<Puppet> ranks = Launch(3);
  Plan(ranks, "run/step-7", 1);
  EXPECT_THAT(ReadMetadata(rig_.Path("run/step-7")), Fails(Code::kNotFound, "not been committed"));
  ASSERT_THAT(Finish(ranks), Each(Ok()));
  EXPECT_EQ(
      Must(rig_.catalog().FindCheckpoint(rig_.Path("run/step-7"))).value().SerializeAsString(),
      Must(ReadManifest(LocalFileSystem(), rig_.Path("run/step-7"))).SerializeAsString());
  EXPECT_THAT(StoredW(rig_.Path("run/step-7")), ElementsAre(1, 1, 1));
}

TEST_F(RendezvousTest, ATableIsFetchedFromOneRank) {
  std::vector<Puppet> ranks = Launch(8);
  Plan(ranks, "a", 1);
  ASSERT_THAT(Finish(ranks), Each(Ok()));
  EXPECT_EQ(CountSent(ranks, [](const auto& plan) { return plan.ByteSizeLong() > 1000; }), 1);
}

TEST_F(RendezvousTest, AnUnchangedLayoutCostsTwoSmallCalls) {
  std::vector<Puppet> ranks = Launch(4);
  for (const char* name : {"a", "b"}) {
    Plan(ranks, name, 1);
    ASSERT_THAT(Finish(ranks), Each(Ok()));
  }
  for (Puppet& rank : ranks) {
    EXPECT_TRUE(rank.exchange().result()->plan_cached());
    EXPECT_THAT(rank.sent(), SizeIs(2));
    EXPECT_LT(rank.wire_bytes(), 600);
  }
}

TEST_F(RendezvousTest, OnlyTheRankThatChangedSendsAPlan) {
  std::vector<Puppet> ranks = Launch(4);
  Plan(ranks, "a", 1);
  ASSERT_THAT(Finish(ranks), Each(Ok()));
  for (Puppet& rank : ranks) {
    State state = Part(rank, 2);
    if (rank.options.rank == 2) state["extra"] = Floats({5});
    rank.Begin("b", state);
    rank.Send();
  }
  ASSERT_THAT(Finish(ranks), Each(Ok()));
  EXPECT_EQ(CountSent(ranks, [](const auto& plan) { return plan.has_local_plan(); }), 1);
  EXPECT_FALSE(ranks[0].exchange().result()->plan_cached());
  EXPECT_THAT(FloatsOf(Must(Read(rig_.Path("b")))["extra"]), ElementsAre(5));
}

TEST_F(RendezvousTest, TheDeadlineNamesRanksThatNeverJoined) {
  std::vector<Puppet> ranks = Launch(6);
  ranks.pop_back();
  for (int r : {0, 3, 4}) {
    ranks[r].options.lease = absl::Hours(1);
    ranks[r].Begin("a", Part(ranks[r], 1));
    ranks[r].Send();
  }
  Settle(ranks, /*write=*/false);
  rig_.Advance(absl::Seconds(600));
  EXPECT_FALSE(ranks[0].Receive());
  rig_.Advance(absl::Seconds(1));
  // A rank that comes late gets the same outcome.
  ranks[1].Begin("a", Part(ranks[1], 1));
  ranks[1].Send();
  const std::vector<absl::Status> results = Finish(ranks);
  EXPECT_THAT(results[0], Fails(Code::kDeadlineExceeded, "3 of 6 ranks",
                                "Missing: 1-2 (never joined), 5 (never joined)"));
  EXPECT_EQ(results[1], results[0]);
  EXPECT_THAT(FailuresOf(results[0]).at(0).ranks, ElementsAre(1, 2, 5));
}

TEST_F(RendezvousTest, ASilentRankEndsTheAttemptWhenItsLeaseRunsOut) {
  std::vector<Puppet> ranks = Launch(3);
  Plan(ranks, "a", 1);
  ranks[0].WriteAndReport();
  ranks[2].Heartbeat(v1::PHASE_WRITING, 61, 100);
  for (int second = 0; second <= 30; ++second) {
    ASSERT_FALSE(ranks[0].Receive());
    ranks[1].Heartbeat(v1::PHASE_WRITING, second, 100);
    rig_.Advance(absl::Seconds(1));
  }
  ASSERT_TRUE(ranks[0].Receive());
  EXPECT_THAT(
      ranks[0].exchange().result(),
      Fails(Code::kDeadlineExceeded, "Missing: 2 (node-1, silent for 31s while writing, 61%)."));
  EXPECT_THAT(NamesIn(rig_.Path("a")), IsEmpty());
  Plan(ranks, "a", 2);
  EXPECT_THAT(Finish(ranks), Each(Ok()));
}

TEST_F(RendezvousTest, TheDeadlineCountsOnlyTimeWithoutProgress) {
  std::vector<Puppet> ranks = Launch(2);
  Plan(ranks, "a", 1);
  ranks[0].WriteAndReport();
  int seconds = 0;
  for (; !ranks[0].Receive() && seconds < 5000; seconds += 20) {
    ranks[1].Heartbeat(v1::PHASE_WRITING, std::min(seconds, 2000), 4000);
    rig_.Advance(absl::Seconds(20));
  }
  EXPECT_EQ(seconds, 2620);
  EXPECT_THAT(ranks[0].exchange().result(), Fails(Code::kDeadlineExceeded, "1 of 2 ranks finished",
                                                  "1 (node-0, still writing, 50%)"));
}

TEST_F(RendezvousTest, RepeatingAnyRequestHasNoFurtherEffect) {
  std::vector<Puppet> ranks = Launch(2);
  Plan(ranks, "a", 1);
  ranks[0].Send();
  ASSERT_TRUE(ranks[0].Receive());
  ranks[0].WriteAndReport();
  ranks[0].Send();
  EXPECT_THAT(ReadMetadata(rig_.Path("a")), Fails(Code::kNotFound));
  ASSERT_THAT(Finish(ranks), Each(Ok()));
  const std::string manifest = ReadFile(rig_.Path("a/.metadata"));
  for (const v1::StepRequest& request : ranks[1].sent()) rig_.Send(request);
  ranks[1].Send();
  EXPECT_THAT(Finish(ranks), Each(Ok()));
  EXPECT_EQ(ReadFile(rig_.Path("a/.metadata")), manifest);
  EXPECT_THAT(NamesIn(rig_.Path("a")), SizeIs(2));
}

TEST_F(RendezvousTest, ANewLaunchStopsTheOldOneFromCommitting) {
  std::vector<Puppet> old_ranks = Launch(2, "old");
  Plan(old_ranks, "a", 1);
  old_ranks[0].WriteAndReport();
  std::vector<Puppet> new_ranks = Launch(2, "new");
  Plan(new_ranks, "a", 2);
  ASSERT_THAT(Finish(new_ranks), Each(Ok()));
  EXPECT_THAT(Finish(old_ranks), Each(Fails(Code::kAborted, "superseded")));
  Plan(new_ranks, "b", 3);
  Plan(old_ranks, "a", 1);
  EXPECT_THAT(Finish(old_ranks), Each(Fails(Code::kAborted, "superseded")));
  EXPECT_THAT(Finish(new_ranks), Each(Ok()));
  EXPECT_THAT(StoredW(rig_.Path("a")), ElementsAre(2, 2));
}

TEST_F(RendezvousTest, ASaveRidesOutARestartInEachPhase) {
  enum Phase { kGathering, kWriting, kHalfReported, kCommitted };
  for (bool keep_catalog : {true, false}) {
    for (Phase phase : {kGathering, kWriting, kHalfReported, kCommitted}) {
      const std::string name = absl::StrCat("phase-", phase, keep_catalog ? "-kept" : "-lost");
      SCOPED_TRACE(name);
      std::vector<Puppet> ranks = Launch(2, name);
      if (phase == kGathering) {
        for (Puppet& rank : ranks) rank.Begin(name, Part(rank, 1));
        ranks[0].Send();
      } else {
        Plan(ranks, name, 1);
      }
      if (phase >= kHalfReported) ranks[0].WriteAndReport();
      if (phase == kCommitted) ranks[1].WriteAndReport();
      rig_.Restart(keep_catalog);
      for (Puppet& rank : ranks) {
        if (!rank.has_plan()) rank.Send();
      }
      ASSERT_THAT(Finish(ranks), Each(Ok()));
      const std::string id = Must(ReadMetadata(rig_.Path(name))).info.id;
      for (Puppet& rank : ranks) EXPECT_EQ(rank.exchange().result()->commit().id(), id);
      EXPECT_THAT(StoredW(rig_.Path(name)), ElementsAre(1, 1));
      EXPECT_THAT(NamesIn(rig_.Path(name)), ElementsAre(".metadata", "shards-" + id));
    }
  }
}

TEST_F(RendezvousTest, AMalformedRequestFailsAllRanksWithItsCause) {
  struct Case {
    std::string phrase;
    void (*edit)(v1::StepRequest&, v1::LocalPlan&);
  };
  const std::vector<Case> cases = {
      {"out of bounds",
       [](auto&, auto& p) { p.mutable_parts(0)->mutable_slots(0)->set_offsets(0, INT64_MAX); }},
      {"dimensions", [](auto&, auto& p) { p.mutable_parts(0)->mutable_slots(0)->add_sizes(1); }},
      {"slots", [](auto&, auto& p) { p.mutable_parts(0)->clear_slots(); }},
      {"names no table", [](auto&, auto& p) { p.mutable_parts(0)->set_table("x"); }},
      {"twice", [](auto&, auto& p) { *p.add_parts() = v1::LocalPlan::Part(p.parts(0)); }},
      {"does not parse", [](auto& r, auto&) { r.mutable_plan()->add_tables("\xff\xff"); }},
      {"world size 3", [](auto& r, auto&) { r.mutable_task()->set_world_size(3); }},
      {"called load", [](auto& r, auto&) { r.mutable_task()->mutable_load(); }},
      {"elsewhere", [](auto& r, auto&) { r.mutable_task()->set_path("/elsewhere"); }},
      {"not absolute and clean",
       [](auto& r, auto&) { r.mutable_task()->mutable_path()->append("/.."); }},
  };
  std::vector<Puppet> ranks = Launch(2);
  for (const auto& [phrase, edit] : cases) {
    for (Puppet& rank : ranks) rank.Begin("a", Halves(1)[rank.options.rank]);
    v1::StepRequest request = ranks[1].exchange().request();
    v1::LocalPlan plan;
    ASSERT_TRUE(plan.ParseFromString(request.plan().local_plan()));
    edit(request, plan);
    request.mutable_plan()->set_local_plan(plan.SerializeAsString());
    request.mutable_plan()->set_fingerprint(Fingerprint(request.plan().local_plan()));
    ranks[0].Send();
    const Rig::Reply reply = rig_.Send(request);
    EXPECT_THAT(Finish(ranks)[0], Fails(Code::kInvalidArgument, "rank 1", phrase));
    EXPECT_EQ(reply->value().outcome().message(), ranks[0].exchange().result().status().message());
  }
  Plan(ranks, "a", 1);
  EXPECT_THAT(Finish(ranks), Each(Ok()));
}

TEST_F(RendezvousTest, ARequestThatFitsNoAttemptIsRefusedAlone) {
  std::vector<Puppet> ranks = Launch(2);
  Plan(ranks, "a", 1);
  const auto refusal = [&](void (*edit)(v1::StepRequest&)) {
    v1::StepRequest request = ranks[1].exchange().request();
    edit(request);
    return rig_.Send(request)->value().outcome().message();
  };
  EXPECT_THAT(refusal([](auto& r) { r.Clear(); }), HasSubstr("refused"));
  EXPECT_THAT(refusal([](auto& r) { r.mutable_caller()->set_rank(2); }),
              HasSubstr("outside the world size 2"));
  EXPECT_THAT(refusal([](auto& r) { r.mutable_task()->set_world_size(UINT32_MAX); }),
              HasSubstr("limit"));
  EXPECT_THAT(refusal([](auto& r) { r.mutable_caller()->set_process(2); }),
              HasSubstr("already rank 1"));
  EXPECT_THAT(Finish(ranks), Each(Ok()));
}

TEST_F(RendezvousTest, AReportThatDoesNotFitThePlanIsNotCommitted) {
  std::vector<Puppet> ranks = Launch(2);
  Plan(ranks, "a", 1);
  ranks[1].exchange().Report({});
  ranks[1].Send();
  EXPECT_THAT(Finish(ranks), Each(Fails(Code::kInvalidArgument, "rank-00001-0.safetensors")));
  EXPECT_THAT(NamesIn(rig_.Path("a")), IsEmpty());
}

TEST_F(RendezvousTest, TheManifestIsSyncedThenRenamedThenItsFolderIsSynced) {
  std::vector<Puppet> ranks = Launch(1);
  Plan(ranks, "run/a", 1);
  const std::string folder = rig_.Path("run/a");
  const std::string shards = folder + "/shards-" + ranks[0].exchange().plan_id();
  std::vector<std::pair<Op, std::string>> steps;
  rig_.storage().SetHook([&](Op op, const std::string& path) {
    if (op == Op::kFinish || op == Op::kSyncFolder || op == Op::kPublish)
      steps.emplace_back(op, path + "/");
    return absl::OkStatus();
  });
  ASSERT_THAT(Finish(ranks), Each(Ok()));
  using testing::Pair;
  EXPECT_THAT(
      steps,
      ElementsAre(Pair(Op::kFinish, shards + "/pending/.metadata/"),
                  Pair(Op::kSyncFolder, shards + "/"), Pair(Op::kSyncFolder, folder + "/"),
                  Pair(Op::kSyncFolder, rig_.Path("run/")), Pair(Op::kSyncFolder, rig_.Path("")),
                  Pair(Op::kPublish, folder + "/.metadata/"), Pair(Op::kSyncFolder, folder + "/")));
}

TEST_F(RendezvousTest, AFaultAtAnyStepOfAnOverwriteLeavesTheOldOrTheNew) {
  std::vector<Puppet> ranks = Launch(2);
  std::map<Code, int> outcomes;
  for (int faulty_step = 0;; ++faulty_step) {
    SCOPED_TRACE(faulty_step);
    const std::string name = absl::StrCat("step-", faulty_step);
    Plan(ranks, name, 1);
    ASSERT_THAT(Finish(ranks), Each(Ok()));
    int step = 0;
    rig_.storage().SetHook([&](Op, const std::string&) {
      return step++ == faulty_step ? absl::UnavailableError("I/O error") : absl::OkStatus();
    });
    Plan(ranks, name, 2);
    const std::vector<absl::Status> results = Finish(ranks);
    rig_.storage().SetHook(nullptr);
    if (step <= faulty_step) break;
    ASSERT_EQ(results[0], results[1]);
    ++outcomes[results[0].code()];
    const std::vector<float> stored = StoredW(rig_.Path(name));
    EXPECT_EQ(stored[0], stored[1]);
    if (!absl::IsUnknown(results[0])) {
      EXPECT_EQ(stored[0], results[0].ok() ? 2 : 1) << results[0];
    }
  }
  // Only a failure of the sync that follows the rename leaves the outcome unknown.
  EXPECT_EQ(outcomes[Code::kUnknown], 1);
  EXPECT_GE(outcomes[Code::kUnavailable], 8);
  EXPECT_GE(outcomes[Code::kOk], 3);
}

}  // namespace
}  // namespace shardkeep
