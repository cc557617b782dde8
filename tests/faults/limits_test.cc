// Tests of input at and past the stated limits, and of jobs that would use up a coordinator's
// resources.
#include "common/base/limits.h"

#include "client/protocol/task.h"
#include "common/format/checkpoint.h"
#include "common/format/checksum.h"
#include "common/format/manifest_file.h"
#include "common/format/parsed_size.h"
#include "tests/server/rig.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class Limits : public testing::Test {
 protected:
  using Edit = std::function<void(v1::StepRequest&, v1::Table&, v1::Boxes&)>;

  // Applies `edit` to one rank's plan for one tensor, sends the plan, and returns the coordinator's
  // answer. The result is OK if the save is planned.
  absl::Status Offer(const Edit& edit) {
    Puppet rank(rig_, 0, 1, absl::StrCat("launch-", ++launches_));
    rank.Begin("a", Mapping{{"w", Floats({1})}});
    v1::StepRequest request = rank.exchange().request();
    v1::Table table;
    v1::LocalPlan plan;
    EXPECT_TRUE(table.ParseFromString(request.plan().tables(0)));
    EXPECT_TRUE(plan.ParseFromString(request.plan().local_plan()));
    edit(request, table, *plan.mutable_parts(0)->mutable_slots(0));
    request.mutable_plan()->set_tables(0, table.SerializeAsString());
    plan.mutable_parts(0)->set_table(Fingerprint(request.plan().tables(0)));
    request.mutable_plan()->set_local_plan(plan.SerializeAsString());
    request.mutable_plan()->set_fingerprint(Fingerprint(request.plan().local_plan()));
    const v1::Outcome outcome = rig_.Send(request)->value().outcome();
    return {static_cast<Code>(outcome.code()), outcome.message()};
  }

  absl::Status OfferShape(const Dims& shape) {
    return Offer([&](v1::StepRequest&, v1::Table& table, v1::Boxes& boxes) {
      table.mutable_slots(0)->mutable_shape()->Assign(shape.begin(), shape.end());
      boxes.mutable_sizes()->Assign(shape.begin(), shape.end());
      boxes.mutable_offsets()->Resize(static_cast<int>(shape.size()), 0);
    });
  }

  absl::Status OfferPath(size_t depth, size_t name_bytes) {
    return Offer([&](v1::StepRequest&, v1::Table& table, v1::Boxes&) {
      auto& path = *table.mutable_rows(0)->mutable_leaf()->mutable_path();
      path.Clear();
      for (size_t i = 0; i < depth; ++i) path.Add()->set_name(std::string(name_bytes, 'n'));
    });
  }

  // Sends the request of the first of two ranks. The reply stays empty while that rank waits for
  // the other.
  Rig::Reply Open(const std::string& job, int launch, uint64_t attempt) {
    Puppet rank(rig_, 0, 2, absl::StrCat("launch-", launch));
    rank.options.job = job;
    rank.Begin("a", Halves(1)[0]);
    v1::StepRequest request = rank.exchange().request();
    request.mutable_caller()->mutable_attempt()->set_number(attempt);
    return rig_.Send(request);
  }

  Rig rig_;
  int launches_ = 0;
};

TEST_F(Limits, DimensionsNestingAndNamesAreTakenUpToTheirLimits) {
  EXPECT_THAT(OfferShape(Dims(kMaxDimensions, 1)), Ok());
  EXPECT_THAT(OfferShape(Dims(kMaxDimensions + 1, 1)),
              Fails(Code::kResourceExhausted, "dimensions"));
  EXPECT_THAT(OfferPath(kMaxNesting, 1), Ok());
  EXPECT_THAT(OfferPath(kMaxNesting + 1, 1), Fails(Code::kResourceExhausted, "nesting"));
  EXPECT_THAT(OfferPath(1, kMaxKeyBytes - 1), Ok());
  EXPECT_THAT(OfferPath(1, kMaxKeyBytes + 1), Fails(Code::kResourceExhausted, "limit of 4096"));
  const auto job_of = [&](size_t bytes) {
    return Offer([&](v1::StepRequest& request, auto&, auto&) {
      request.mutable_caller()->mutable_attempt()->set_job(std::string(bytes, 'j'));
    });
  };
  EXPECT_THAT(job_of(kMaxNameBytes), Ok());
  EXPECT_THAT(job_of(kMaxNameBytes + 1), Fails(Code::kResourceExhausted, "limit of 256"));
  EXPECT_THAT(Offer([](v1::StepRequest& request, auto&, auto&) {
                request.mutable_task()->set_world_size(kMaxWorldSize + 1);
              }),
              Fails(Code::kResourceExhausted, "ranks"));
}

TEST_F(Limits, OneTensorTooManyIsRefused) {
  const auto add_rows = [](v1::StepRequest&, v1::Table& table, v1::Boxes&) {
    for (size_t i = 0; i < kMaxLeaves; ++i) table.add_rows();
  };
  EXPECT_THAT(Offer(add_rows), Fails(Code::kResourceExhausted, "2097153 tensors and values"));
}

TEST_F(Limits, SizesThatOverflowAreRefusedInPlansAndInManifests) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  EXPECT_THAT(OfferShape({kMaxTensorBytes / 4}), Ok());
  const v1::Manifest sound = Must(ReadManifest(LocalFileSystem(), FixturePath("run-1/step-7")));
  for (const Dims& shape : std::vector<Dims>{{kMaxTensorBytes / 4 + 1},
                                             {kHuge, kHuge},
                                             {kHuge, kHuge, kHuge + 1},
                                             {INT64_MAX, 2},
                                             {INT64_MAX, INT64_MAX},
                                             {INT64_MIN, -1},
                                             Dims(64, 2)}) {
    SCOPED_TRACE(absl::StrJoin(shape, " "));
    EXPECT_THAT(OfferShape(shape).message(), HasSubstr("'w'"));
    v1::Manifest manifest = sound;
    v1::Layout& layout = *manifest.mutable_structure()->mutable_layouts(0);
    layout.mutable_shape()->Assign(shape.begin(), shape.end());
    EXPECT_FALSE(Checkpoint::Create(manifest, "").ok());
  }
  // Each tensor is within the limit, but their file would come to 2^64 bytes.
  const auto many_huge = [](v1::StepRequest&, v1::Table& table, v1::Boxes& boxes) {
    table.mutable_slots(0)->set_shape(0, kMaxTensorBytes / 4);
    boxes.set_sizes(0, kMaxTensorBytes / 4);
    for (int i = 1; i < 64; ++i)
      table.add_rows()->mutable_leaf()->add_path()->set_name(absl::StrCat(i));
  };
  EXPECT_THAT(Offer(many_huge), Fails(Code::kResourceExhausted));
}

TEST_F(Limits, AJobThatOpensAttemptsWithoutEndLeavesRoomForOthers) {
  size_t open = 0;
  for (int launch = 0; launch < 100; ++launch) {
    for (uint64_t attempt = 1; attempt <= 20; ++attempt) {
      const Rig::Reply reply = Open("greedy", launch, attempt);
      open += reply->has_value() ? 0 : 1;
      if (launch == 0 && attempt > kMaxOpenAttemptsPerLaunch) {
        EXPECT_THAT(reply->value().outcome().message(), HasSubstr("open attempts of one launch"));
      }
    }
  }
  EXPECT_EQ(open, kMaxOpenAttemptsPerJob);
  EXPECT_THAT(OfferShape({1}), Ok());
  for (int job = 1; open + 1 < kMaxOpenAttempts; ++job, ++open) {
    ASSERT_FALSE(Open(absl::StrCat("job-", job), 0, 1)->has_value());
  }
  EXPECT_THAT(Open("last", 0, 1)->value().outcome().message(), HasSubstr("limit of 1024"));
  rig_.Advance(absl::Hours(1));
  EXPECT_FALSE(Open("last", 0, 1)->has_value());
}

TEST_F(Limits, AJobThatFailsWithoutEndLeavesOthersTheirHistory) {
  const std::unique_ptr<History> history = Must(History::Open(rig_.catalog(), nullptr));
  v1::AttemptSummary attempt;
  for (size_t number = 0; number <= History::kAttemptsKeptPerJob + 5; ++number) {
    attempt.set_job(number == 0 ? "quiet" : "loud");
    attempt.set_number(number);
    history->Add(attempt);
  }
  const auto numbers_of = [&](const std::string& job) {
    std::vector<uint64_t> numbers;
    v1::Filter filter;
    filter.set_job(job);
    v1::Page page;
    do {
      const v1::HistoryReply reply = Must(history->List(filter, page));
      for (const v1::AttemptSummary& listed : reply.attempts()) numbers.push_back(listed.number());
      page.set_token(reply.next_page_token());
    } while (!page.token().empty());
    return numbers;
  };
  EXPECT_THAT(numbers_of("quiet"), ElementsAre(0));
  EXPECT_THAT(numbers_of("loud"),
              AllOf(SizeIs(History::kAttemptsKeptPerJob), Each(testing::Gt(5))));
}

TEST(CatalogLimits, AJobIsForgottenForItsAgeAndNeverForTheNumberOfOthers) {
  const std::unique_ptr<Catalog> catalog = Must(Catalog::OpenInMemory());
  const auto id_of = [](const std::string& job, const std::string& launch) {
    return MakeCaller({.launch = launch, .job = job}, 1, 0).attempt();
  };
  for (const char* job : {"idle", "running"}) {
    Must(catalog->AdmitLaunch(id_of(job, "old")));
    Must(catalog->PromoteLaunch(id_of(job, "new")));
    Must(catalog->RecordOutcome(id_of(job, "new"), {}, {}));
  }
  for (int i = 1; i <= 3000; ++i) {
    const absl::Time now = absl::Now() + Catalog::kJobLifetime * i / 1000;
    Must(catalog->AdmitLaunch(id_of(absl::StrCat(i), "launch"), now));
    if (i % 900 == 0) Must(catalog->AdmitLaunch(id_of("running", "new"), now));
  }
  EXPECT_FALSE(Must(catalog->FindAttempt(id_of("idle", "new"))).has_value());
  EXPECT_TRUE(Must(catalog->FindAttempt(id_of("running", "new"))).has_value());
  EXPECT_THAT(catalog->AdmitLaunch(id_of("running", "old")), Fails(Code::kAborted));
}

TEST(MemoryLimits, CoversWhatSmallPlansMakeThePlannersTake) {
  Cluster cluster(/*job_memory_bytes=*/16 << 20);
  Job job(cluster, 2);
  constexpr int64_t kBoxes = 600;
  Dice dice(1);
  const Array array = Array::Random(DType::kUInt8, {kBoxes, kBoxes}, dice);
  std::vector<Box> rows;
  std::vector<Box> columns;
  for (int64_t i = 0; i < kBoxes; ++i) {
    rows.push_back({{i, 0}, {1, kBoxes}});
    columns.push_back({{0, i}, {kBoxes, 1}});
  }
  // Rank 0 sends its boxes once, and rank 1 gives each tensor a layout of its own.
  std::vector<State> states(2);
  const Tensor whole = array.Hold(rows);
  for (int i = 0; i < 300; ++i) {
    states[0][i] = whole;
    states[1][i] = array.Hold({rows[i]});
  }
  const auto refused = Each(Fails(Code::kResourceExhausted, "--job-memory"));
  EXPECT_THAT(job.Save(cluster.Path("a"), states), refused);
  ASSERT_THAT(job.Save(cluster.Path("a"), {Mapping{{"w", whole}}, Mapping()}), Each(Ok()));
  // Each wanted column intersects each stored row.
  std::vector<State> targets = {Mapping{{"w", array.Blank(columns)}}, Mapping()};
  EXPECT_THAT(job.Load(cluster.Path("a"), targets), refused);
}

TEST(MemoryLimits, WhatAnEarlierLaunchKeptMakesWayForTheNext) {
  Cluster cluster(/*job_memory_bytes=*/1 << 20);
  State state;
  // The table of this state takes more than half of the job's memory.
  for (int i = 0; i < 600; ++i) state[absl::StrCat(i, std::string(700, 'n'))] = i;
  const auto save = [&] {
    Job job(cluster, 1, [](ClientOptions& options) { options.job = "job"; });
    return job.Save(cluster.Path("a"), {state})[0].status();
  };
  for (int launch = 0; launch < 3; ++launch) EXPECT_THAT(save(), Ok());
  for (int i = 0; i < 600; ++i) state[absl::StrCat(i, std::string(700, 'm'))] = i;
  EXPECT_THAT(save(), Fails(Code::kResourceExhausted, "--job-memory"));
}

TEST(MemoryLimits, AllRanksGiveTheirsBackBeforeTheFirstHearsOfAFailure) {
  Rig rig(/*job_memory_bytes=*/1 << 20);
  // This request has a table that takes more than half of the job's memory.
  const auto large_request = [&](int rank, int world_size, const std::string& launch) {
    State state;
    for (int i = 0; i < 600; ++i) state[absl::StrCat(i, std::string(700, 'n'))] = i;
    Puppet puppet(rig, rank, world_size, launch);
    puppet.Begin(launch, state);
    v1::StepRequest request = puppet.exchange().request();
    request.mutable_plan()->add_tables(EncodePlan(Must(FlattenForSave(state)))->tables[0]->bytes);
    return request;
  };
  Puppet first(rig, 0, 3, "a");
  first.Begin("a", Mapping());
  v1::StepReply second_try;
  rig.coordinator().Step(first.exchange().request(), [&](const v1::StepReply& reply) {
    EXPECT_THAT(reply.outcome().message(), HasSubstr("--job-memory"));
    rig.coordinator().Step(large_request(0, 1, "b"),
                           [&](const v1::StepReply& again) { second_try = again; });
  });
  rig.Send(large_request(1, 3, "a"));
  rig.Send(large_request(2, 3, "a"));
  EXPECT_TRUE(second_try.has_planned()) << second_try.outcome().message();
}

TEST(ManifestLimits, AGroupCannotBeRepeatedToMultiplyItsBoxes) {
  v1::Manifest manifest = Must(ReadManifest(LocalFileSystem(), FixturePath("run-1/step-7")));
  *manifest.mutable_structure()->add_groups() = v1::Group(manifest.structure().groups(0));
  EXPECT_THAT(Checkpoint::Create(manifest, ""), Fails(Code::kDataLoss, "groups are the same"));
}

TEST(ParsedBytes, IsWithinAFactorOfTwoOfTheTruth) {
  v1::Table empty_rows;
  v1::Layout numbers;
  for (int i = 0; i < 10'000; ++i) {
    empty_rows.add_rows()->mutable_leaf();
    numbers.mutable_boxes()->add_sizes(i);
  }
  const v1::Manifest real = Must(ReadManifest(LocalFileSystem(), FixturePath("run-1/step-7")));
  for (const google::protobuf::Message* message :
       std::vector<const google::protobuf::Message*>{&empty_rows, &numbers, &real}) {
    const uint64_t estimate = ParsedBytes(message->SerializeAsString(), *message->GetDescriptor());
    EXPECT_GE(2 * estimate, message->SpaceUsedLong()) << message->GetTypeName();
    EXPECT_LE(estimate, 2 * message->SpaceUsedLong()) << message->GetTypeName();
  }
}

}  // namespace
}  // namespace shardkeep
