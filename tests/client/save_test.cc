#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "absl/synchronization/notification.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class SaveTest : public testing::Test {
 protected:
  Cluster cluster_;
  const std::string path_ = cluster_.Path("run/step-10");
};

TEST_F(SaveTest, AChangeOfDtypeIsNoticedByThePlanCache) {
  Job job(cluster_, 1);
  EXPECT_FALSE(Must(job.Save(path_, {Mapping{{"w", Floats({1, 2})}}})[0]).plan_cached);
  EXPECT_TRUE(Must(job.Save(path_, {Mapping{{"w", Floats({3, 4})}}})[0]).plan_cached);
  EXPECT_THAT(StoredW(path_), ElementsAre(3, 4));

  Dice dice(1);
  const Array doubles = Array::Random(DType::kFloat64, {2}, dice);
  EXPECT_FALSE(Must(job.Save(path_, {Mapping{{"w", doubles.HoldWhole()}}})[0]).plan_cached);
  EXPECT_TRUE(doubles.IsIn(Must(Read(path_))["w"].as<Tensor>()));
}

TEST_F(SaveTest, AChangeOfOptionsIsNoticedByThePlanCache) {
  Job job(cluster_, 2);
  const std::vector<float> large(100'000);
  const std::vector<State> states(2, Mapping{{"a", Floats(large)}, {"b", Floats(large)}});
  EXPECT_GT(Must(job.Save(path_, states)[1]).bytes_written, 400'000);
  EXPECT_EQ(Must(job.Save(path_, states, {.dedup_to_lowest_rank = true})[1]).bytes_written, 0);
}

TEST_F(SaveTest, AnOverwriteRemovesTheOldShardsAndNothingElse) {
  Job job(cluster_, 2);
  ASSERT_THAT(job.Save(path_, Halves(1)), Each(Ok()));
  WriteFile(path_ + "/config.json", "{}");
  const SaveResult second = Must(job.Save(path_, Halves(2))[0]);
  EXPECT_THAT(NamesIn(path_),
              ElementsAre(".metadata", "config.json", "shards-" + second.checkpoint.id));
  EXPECT_THAT(job.Save(path_, Halves(3), {.overwrite = false}),
              Each(Fails(Code::kAlreadyExists, "overwrite")));
  EXPECT_THAT(StoredW(path_), ElementsAre(2, 2, 2, 2));
}

TEST_F(SaveTest, AFolderIsCompleteInItself) {
  ASSERT_THAT(Job(cluster_, 2).Save(path_, Halves(1)), Each(Ok()));
  std::filesystem::rename(path_, cluster_.Path("moved"));
  std::vector<State> targets = Halves(0);
  EXPECT_THAT(Job(cluster_, 2).Load(path_, targets),
              Each(Fails(Code::kNotFound, "moved or deleted")));
  cluster_.Restart(/*keep_catalog=*/false);
  ASSERT_THAT(Job(cluster_, 2).Load(cluster_.Path("moved"), targets), Each(Ok()));
  EXPECT_THAT(FloatsOf(targets[1]["w"]), ElementsAre(1, 1));
}

TEST_F(SaveTest, TheLatestHasTheHighestStepThenTheNewestCommit) {
  Job job(cluster_, 2);
  for (const char* name : {"step-10", "step-9", "best"}) {
    ASSERT_THAT(job.Save(cluster_.Path(name), Halves(1)), Each(Ok()));
  }
  ASSERT_THAT(job.Save(cluster_.Path("again"), Halves(1), {.step = 10, .metrics = {{"loss", 0.5}}}),
              Each(Ok()));
  std::vector<std::string> names;
  const std::vector<ListedCheckpoint> listed = Must(ListCheckpoints(cluster_.root()));
  names.reserve(listed.size());
  for (const ListedCheckpoint& one : listed)
    names.push_back(std::filesystem::path(one.info.path).filename());
  EXPECT_THAT(names, ElementsAre("best", "step-9", "step-10", "again"));
  EXPECT_THAT(listed.back().info.metrics, ElementsAre(testing::Pair("loss", 0.5)));
}

TEST_F(SaveTest, OneCoordinatorServesAJobWhileAnotherWaits) {
  Job slow(cluster_, 2);
  const PendingSave waiting = slow.rank(0).AsyncSave(path_, Halves(1)[0], {});
  EXPECT_THAT(Job(cluster_, 2).Save(cluster_.Path("other"), Halves(2)), Each(Ok()));
  EXPECT_THAT(slow.rank(1).Save(path_, Halves(1)[1], {}), Ok());
  EXPECT_THAT(waiting.committed.get(), Ok());
  EXPECT_THAT(StoredW(path_), ElementsAre(1, 1, 1, 1));
}

TEST_F(SaveTest, AnAsynchronousSaveIsStagedWithoutTheCoordinatorOrOtherRanks) {
  Job job(cluster_, 2);
  for (bool in_background : {false, true}) {
    cluster_.Stop();
    std::vector<float> numbers = {1, 1};
    const State state =
        Mapping{{"w", Tensor::View(DType::kFloat32, {4}, {{0}, {2}}, numbers.data())}};
    const PendingSave pending =
        job.rank(0).AsyncSave(path_, state, {.stage_in_background = in_background});
    if (in_background) pending.staged.wait();
    numbers = {9, 9};
    EXPECT_THAT(pending.staged.get(), Ok());
    EXPECT_EQ(pending.committed.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
    cluster_.Restart();
    EXPECT_THAT(job.rank(1).Save(path_, Halves(1)[1], {}), Ok());
    EXPECT_THAT(pending.committed.get(), Ok());
    EXPECT_THAT(StoredW(path_), ElementsAre(1, 1, 1, 1));
  }
}

TEST_F(SaveTest, AsynchronousSavesKeepTheirOrderAndEndBeforeTheClient) {
  {
    Client client = Must(Client::Connect({cluster_.address()}));
    for (float number : {1.0F, 2.0F, 3.0F})
      client.AsyncSave(path_, Mapping{{"w", Floats({number})}});
  }
  EXPECT_THAT(StoredW(path_), ElementsAre(3));
}

TEST_F(SaveTest, AnExpandedTensorIsSavedInFull) {
  std::vector<float> row = {1, 2};
  const State state =
      Mapping{{"w", Tensor{DType::kFloat32, {3, 2}, {{Box::Whole({3, 2}), row.data(), {0, 1}}}}}};
  Job job(cluster_, 1);
  ASSERT_THAT(job.rank(0).AsyncSave(path_, state, {}).committed.get(), Ok());
  EXPECT_THAT(StoredW(path_), ElementsAre(1, 2, 1, 2, 1, 2));
  State target = state;
  EXPECT_THAT(Load(path_, target), Fails(Code::kInvalidArgument, "'w'", "share memory"));
}

TEST_F(SaveTest, OneRanksBadStateFailsAllAndTheNextSaveWorks) {
  State deep;
  State* node = &deep;
  for (int i = 0; i < 100; ++i) node = &(*node)["d"];
  float number = 0;
  const std::vector<std::pair<State, std::string>> cases = {
      {Mapping{{"w", Floats(4, 3, {1, 1})}}, "[3:5] is out of bounds"},
      {Mapping{{"w", Tensor::View(DType::kFloat32, {4}, nullptr)}}, "no memory"},
      {Mapping{{"w", Tensor{DType::kFloat32, {4}, {{{{2}, {2}}, &number, {-1}}}}}}, "negative"},
      {Mapping{{"w", Tensor{DType::kFloat32, {1}, {{{{0}, {1}}, &number, {}, Memory::kCuda}}}}},
       "CUDA"},
      {Mapping{{"\xff", 1}}, "UTF-8"},
      {List(), "root"},
      {deep, "nesting"},
  };
  Job job(cluster_, 2);
  for (const auto& [state, phrase] : cases) {
    const Job::Saves results = job.Save(path_, {Halves(1)[0], state});
    EXPECT_THAT(std::string(results[0].status().message()),
                AllOf(HasSubstr("rank 1"), HasSubstr(phrase)));
    EXPECT_EQ(results[0].status(), results[1].status());
  }
  EXPECT_THAT(job.Save(path_, Halves(1)), Each(Ok()));
}

TEST_F(SaveTest, RanksThatDisagreeOnAShapeAreBothNamed) {
  EXPECT_THAT(Job(cluster_, 2)
                  .Save(path_, {Mapping{{"w", Floats({1, 1})}}, Mapping{{"w", Floats({1, 1, 1})}}}),
              Each(Fails(Code::kInvalidArgument, "'w'", "[2] on rank 0", "[3] on rank 1")));
  EXPECT_THAT(NamesIn(cluster_.root()), IsEmpty());
}

TEST_F(SaveTest, AWrongWorldSizeIsNamed) {
  Job job(cluster_, 2, [](ClientOptions& options) { options.world_size += options.rank; });
  EXPECT_THAT(job.Save(path_, Halves(1)),
              Each(Fails(Code::kInvalidArgument, "world size 2", "world size 3")));
  EXPECT_THAT(Client::Connect({cluster_.address(), 2, 2, "launch"}),
              Fails(Code::kInvalidArgument, "outside the world size"));
  EXPECT_THAT(Client::Connect({cluster_.address(), 0, 2}),
              Fails(Code::kInvalidArgument, "launch id"));
}

TEST_F(SaveTest, APathThatCannotBeUsedIsNamedOnAllRanks) {
  const TempFolder outside;
  std::filesystem::create_directory_symlink(outside.path(), cluster_.Path("link"));
  WriteFile(cluster_.Path("file"), "mine");
  Job job(cluster_, 2);
  std::vector<State> states = Halves(1);
  for (const std::string& path :
       {outside / "a", cluster_.Path("link/a"),
        cluster_.Path("../" + std::filesystem::path(outside.path()).filename().string())}) {
    EXPECT_THAT(job.Save(path, states),
                Each(Fails(Code::kPermissionDenied, "outside", cluster_.root())));
    EXPECT_THAT(job.Load(path, states), Each(Fails(Code::kPermissionDenied, "outside")));
  }
  EXPECT_THAT(job.Save("hdfs://host/a", states), Each(Fails(Code::kInvalidArgument, "URL")));
  EXPECT_THAT(job.Load("hdfs://host/a", states), Each(Fails(Code::kInvalidArgument, "URL")));
  EXPECT_THAT(job.Save(cluster_.Path("file"), states),
              Each(Fails(Code::kFailedPrecondition, "not a folder")));
  EXPECT_THAT(NamesIn(outside.path()), IsEmpty());
  EXPECT_EQ(ReadFile(cluster_.Path("file")), "mine");
}

TEST_F(SaveTest, RanksMaySpellThePathDifferently) {
  Job job(cluster_, 2);
  const std::vector<std::string> paths = {cluster_.Path("my run/шаг-3/"),
                                          cluster_.Path("./my run//шаг-3")};
  ASSERT_THAT(job.OnAll([&](int r) { return job.rank(r).Save(paths[r], Halves(1)[r], {}); }),
              Each(Ok()));
  EXPECT_EQ(Must(ReadMetadata(paths[0])).info.step, 3);
}

TEST_F(SaveTest, AForkedChildIsRefusedAndHarmsNothing) {
  Client client = Must(Client::Connect({cluster_.address()}));
  const State state = Mapping{{"step", 1}};
  const pid_t child = fork();
  if (child == 0) _exit(absl::IsFailedPrecondition(client.Save(path_, state).status()) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(client.Save(path_, state), Ok());
}

}  // namespace
}  // namespace shardkeep
