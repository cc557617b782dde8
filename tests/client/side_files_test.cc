#include "shardkeep/side_files.h"

#include <filesystem>

#include "common/format/manifest_file.h"
#include "common/lifecycle/local_run_manager.h"
#include "common/store/side_files.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class SideFilesTest : public testing::Test {
 protected:
  SaveResult Save(const std::string& path, const SideFileContents& files) {
    return Must(job_.Save(path, Halves(1), {.side_files = files})[0]);
  }

  Cluster cluster_;
  Job job_{cluster_, 2};
  const std::string path_ = cluster_.Path("run/step-1");
};

TEST_F(SideFilesTest, ASaveOverACheckpointReplacesItsCopiesAndLeavesOtherFiles) {
  Save(path_, {{"both", "1"}, {"old", "1"}, {"edited", "1"}});
  WriteFile(path_ + "/edited", "2");
  const std::string id = Save(path_, {{"both", "2"}}).checkpoint.id;
  EXPECT_THAT(NamesIn(path_), ElementsAre(".metadata", "both", "edited", "shards-" + id));
  EXPECT_EQ(ReadFile(path_ + "/both"), "2");
  EXPECT_EQ(Must(ReadSideFiles(path_)), (SideFileContents{{"both", "2"}}));
}

TEST_F(SideFilesTest, AFailedSaveChangesNoSideFile) {
  Save(path_, {{"a", "1"}});
  std::vector<State> states = Halves(2);
  states[1] = Mapping();
  EXPECT_FALSE(job_.Save(path_, states, {.side_files = {{"a", "2"}}})[0].ok());
  EXPECT_EQ(ReadFile(path_ + "/a"), "1");
  EXPECT_EQ(Must(ReadSideFiles(path_)).at("a"), "1");
}

TEST_F(SideFilesTest, ARestoreKeepsWhatSomeoneHasChanged) {
  Save(path_, {{"a", "1"}, {"b", "1"}});
  WriteFile(path_ + "/a", "edited");
  std::filesystem::remove(path_ + "/b");
  EXPECT_THAT(Must(RestoreSideFiles(path_)), ElementsAre("a.changed"));
  EXPECT_EQ(ReadFile(path_ + "/a") + ReadFile(path_ + "/b") + ReadFile(path_ + "/a.changed"),
            "11edited");
}

TEST_F(SideFilesTest, AResumePassesOverACheckpointWhoseSideFilesAreMissingOrWrong) {
  Save(path_, {{"a", "1"}});
  const auto pack_of = [&](const std::string& path) {
    return SideFilePackPath(path, Save(path, {{"a", "1"}}).checkpoint.id);
  };
  FlipBits(pack_of(cluster_.Path("run/step-2")), 0, 1);
  std::filesystem::remove(pack_of(cluster_.Path("run/step-3")));
  for (auto& resumed : job_.OnAll([&](int rank) {
         State target = Halves(0)[rank];
         return job_.rank(rank).LoadLatest(cluster_.Path("run"), target, {});
       })) {
    const LoadReport report = Must(std::move(resumed)).value_or(LoadReport());
    EXPECT_EQ(report.checkpoint.path, path_);
    EXPECT_THAT(report.warnings, SizeIs(2));
  }
}

TEST_F(SideFilesTest, GcFinishesARemovalThatDiedBeforeTheCopies) {
  const std::string id = Save(path_, {{"a", "1"}}).checkpoint.id;
  Save(cluster_.Path("run/step-2"), {});
  const std::string removal = path_ + "/.shardkeep-removal-" + id;
  std::filesystem::create_directory(removal);
  std::filesystem::rename(path_ + "/.metadata", removal + "/.metadata");
  std::filesystem::remove_all(path_ + "/shards-" + id);
  WriteFile(path_ + "/a." + id, "the draft of a copy");
  v1::GarbageRequest request;
  request.set_run(cluster_.Path("run"));
  request.set_min_age_seconds(0);
  Must(LocalRunManager().manager().CollectGarbage(request));
  EXPECT_THAT(NamesIn(cluster_.Path("run")), ElementsAre("step-2"));
}

TEST_F(SideFilesTest, AManifestCannotNameAFileOutsideItsFolder) {
  Save(path_, {{"a", "1"}});
  v1::Manifest manifest = Must(DecodeManifest(ReadFile(path_ + "/.metadata")));
  manifest.mutable_side_files(0)->set_name("../a");
  EXPECT_THAT(DecodeManifest(EncodeManifest(manifest)), Fails(Code::kDataLoss, "'../a'"));
}

}  // namespace
}  // namespace shardkeep
