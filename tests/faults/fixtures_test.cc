// Checks that the files of every format version, which are checked in under tests/fixtures/, still
// open.
#include <filesystem>

#include "client/protocol/task.h"
#include "common/format/checkpoint.h"
#include "common/format/manifest_file.h"
#include "shardkeep/shardkeep.h"
#include "tests/server/rig.h"
#include "tests/support/cluster.h"
#include "tests/support/matchers.h"
#include "tests/support/sample_state.h"

namespace shardkeep {
namespace {

std::string VersionedPath(const std::string& kind, int version) {
  return FixturePath(absl::StrCat(kind, "-", version));
}

void CopyFolder(const std::string& from, const std::string& to) {
  std::filesystem::create_directories(to);
  std::filesystem::copy(from, to, std::filesystem::copy_options::recursive);
}

v1::AttemptId FixtureAttempt(const std::string& launch, uint64_t number) {
  return MakeCaller({.launch = launch, .job = "job"}, number, 0).attempt();
}

// From version 2 on, a fixture also has a tied tensor, and one that changes at each step.
State FixtureState(uint32_t version, int rank, int world_size, int step = 7) {
  State state = SampleState(rank, world_size);
  if (version < 2) return state;
  state["changing"] = Floats(std::vector<float>(16, static_cast<float>(step)));
  state["first"] = Floats(std::vector<float>(100, 1));
  state["tied"] = State(state["first"]);
  return state;
}

TEST(Fixtures, ACheckpointOfEachVersionLoadsExactly) {
  for (uint32_t version = 1; version <= kFormatVersion; ++version) {
    SCOPED_TRACE(version);
    const TempFolder run;
    CopyFolder(VersionedPath("run", version), run.path());
    for (int rank = 0; rank < 3; ++rank) {
      EXPECT_EQ(LeavesAsText(Must(Read(run / "step-7", {.rank = rank}))),
                LeavesAsText(FixtureState(version, rank, 1)));
    }
    EXPECT_THAT(Must(Verify(run / "step-7")).problems, IsEmpty());
    const std::vector<ListedCheckpoint> listed = Must(ListCheckpoints(run.path()));
    ASSERT_THAT(listed, SizeIs(1));
    EXPECT_EQ(listed[0].info.reused_bytes > 0, version >= 2);
    EXPECT_TRUE(listed[0].pinned);
    EXPECT_EQ(listed[0].info.step, 7);
    EXPECT_EQ(listed[0].info.world_size, 3);
    EXPECT_EQ(listed[0].info.metrics.at("loss"), 0.25);
    EXPECT_EQ(Must(GetRetention(run.path())).keep_last, 2);
  }
}

TEST(Fixtures, ACatalogOfEachVersionKeepsAllThatItKnew) {
  for (int version = 1; version <= Catalog::kVersion; ++version) {
    SCOPED_TRACE(version);
    const TempFolder folder;
    CopyFolder(VersionedPath("catalog", version), folder.path());
    const std::unique_ptr<Catalog> catalog = Must(Catalog::Open(folder.path()));
    EXPECT_THAT(catalog->AdmitLaunch(FixtureAttempt("old", 2)), Fails(Code::kAborted));
    const auto record = [&](const std::string& launch, uint64_t number) {
      return Must(catalog->FindAttempt(FixtureAttempt(launch, number))).value();
    };
    EXPECT_THAT(record("old", 1).outcome().message(), HasSubstr("superseded"));
    EXPECT_EQ(Must(catalog->FindStructure(record("new", 2).structure())).value().world_size(), 3);
    const std::string run = Must(catalog->FindRuns("", 10)).at(0);
    const v1::Manifest manifest = Must(catalog->FindCheckpoint(run + "/step-7")).value();
    EXPECT_EQ(manifest.commit().id(), record("new", 1).outcome().commit().id());
    EXPECT_THAT(Checkpoint::Create(manifest, ""), Ok());
    EXPECT_THAT(Must(catalog->FindSummaries(run)), SizeIs(1));
    EXPECT_THAT(Must(catalog->FindHistory()), SizeIs(2));
  }
}

// These two write the fixtures of a new version. Run them with --gtest_also_run_disabled_tests.
// They never replace an existing fixture.
TEST(Fixtures, DISABLED_WriteARun) {
  Cluster cluster;
  Job job(cluster, 3, [](ClientOptions& options) { options.min_reused_bytes = 1; });
  for (int step = 3; step <= 7; ++step) {
    std::vector<State> states(3);
    for (int rank = 0; rank < 3; ++rank) states[rank] = FixtureState(kFormatVersion, rank, 3, step);
    const SaveResult saved = Must(job.Save(cluster.Path(absl::StrCat("run/step-", step)), states,
                                           {.metrics = {{"loss", 0.25}}})[0]);
    if (step < 7) continue;
    ASSERT_GT(saved.checkpoint.reused_bytes, 0);
  }
  for (int step = 3; step < 7; ++step)
    std::filesystem::remove_all(cluster.Path(absl::StrCat("run/step-", step)));
  Must(Pin(cluster.Path("run/step-7")));
  Must(SetRetention(cluster.Path("run"), {.keep_last = 2}));
  const std::string run = VersionedPath("run", kFormatVersion);
  if (!std::filesystem::exists(run)) CopyFolder(cluster.Path("run"), run);
}

TEST(Fixtures, DISABLED_WriteACatalog) {
  Rig rig;
  const auto plan = [&](std::vector<Puppet>& ranks, const std::string& name) {
    for (Puppet& rank : ranks) {
      rank.Begin(name, SampleState(rank.options.rank, 3), {.metrics = {{"loss", 0.25}}});
      rank.Send();
    }
    Settle(ranks, /*write=*/false);
  };
  std::map<std::string, std::vector<Puppet>> launches;
  for (const char* launch : {"old", "new"}) {
    for (int rank = 0; rank < 3; ++rank) launches[launch].emplace_back(rig, rank, 3, launch);
    plan(launches[launch], "run/step-7");
  }
  Settle(launches["new"], /*write=*/true);
  Must(SetRetention(rig.Path("run"), {.keep_last = 2}));
  // Restart, so that some records are in a RocksDB table and some only in its log.
  rig.Restart(/*keep_catalog=*/true);
  plan(launches["new"], "elsewhere/step-8");

  const std::string catalog = VersionedPath("catalog", Catalog::kVersion);
  if (!std::filesystem::create_directory(catalog)) return;
  for (const std::string& name : NamesIn(rig.catalog_folder())) {
    if (name.starts_with("0") || name.starts_with("MANIFEST") || name == "CURRENT") {
      WriteFile(absl::StrCat(catalog, "/", name),
                ReadFile(absl::StrCat(rig.catalog_folder(), "/", name)));
    }
  }
}

}  // namespace
}  // namespace shardkeep
