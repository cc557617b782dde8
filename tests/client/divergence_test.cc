// Tests of NaNs and infinities: which checkpoints are clean, and how that affects retention and
// resuming.
#include <cmath>

#include "common/format/manifest_file.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class DivergenceTest : public testing::Test {
 protected:
  std::string At(int step) const { return absl::StrCat(run_, "/step-", step); }

  // Returns two states. Rank 1's half of "w" starts with `number`, and a mask on rank 0 starts with
  // `masked`.
  static std::vector<State> With(float number, float masked = -INFINITY) {
    return {Mapping{{"w", Floats(4, 0, {1, 1})}, {"mask", Floats({masked, 0})}},
            Mapping{{"w", Floats(4, 2, {number, 1})}}};
  }

  SaveResult Save(const std::string& path, const std::vector<State>& states,
                  const SaveOptions& options = {}) {
    return Must(job_.Save(path, states, options)[1]);
  }

  void ExpectSteps(const std::vector<int64_t>& expected) const {
    const auto steps = [&] {
      std::vector<int64_t> found;
      for (const ListedCheckpoint& one : Must(ListCheckpoints(run_)))
        found.push_back(one.info.step.value_or(-1));
      return found;
    };
    Eventually([&] { return steps() == expected; });
    EXPECT_EQ(steps(), expected);
  }

  absl::StatusOr<std::optional<LoadReport>> Resume(bool clean) {
    std::vector<State> targets = With(0);
    return job_.OnAll(
        [&](int r) { return job_.rank(r).LoadLatest(run_, targets[r], {}, {clean}); })[1];
  }

  // Removes from a manifest the fields that the first release did not write.
  static void MakeOld(const std::string& path) {
    v1::Manifest manifest = Must(ReadManifest(LocalFileSystem(), path));
    manifest.clear_non_finite();
    manifest.mutable_commit()->clear_clean();
    manifest.mutable_commit()->clear_step_given();
    WriteFile(path + "/.metadata", EncodeManifest(manifest));
  }

  Cluster cluster_;
  Job job_{cluster_, 2};
  const std::string run_ = cluster_.Path("run");
};

TEST_F(DivergenceTest, TheLastCleanCheckpointOutlastsTheRetentionAndTheCatalog) {
  Must(SetRetention(run_, {.keep_last = 2}));
  for (int step : {1, 2, 3}) EXPECT_THAT(Save(At(step), With(1)).warnings, IsEmpty());
  for (int step : {4, 5, 6, 7}) {
    const SaveResult saved = Save(At(step), With(step == 4 ? INFINITY : NAN));
    EXPECT_THAT(saved.warnings,
                ElementsAre(AllOf(HasSubstr("'w' has 1 "), HasSubstr("on rank 1"),
                                  HasSubstr("is step-3"), testing::Not(HasSubstr("mask")))));
    EXPECT_EQ(saved.checkpoint.clean, false);
    EXPECT_EQ(saved.checkpoint.divergence.value().first_step, 4);
    if (step == 5) cluster_.Restart(/*keep_catalog=*/false);
  }
  ExpectSteps({3, 6, 7});
  EXPECT_THAT(Must(Resume(false)).value().warnings, ElementsAre(HasSubstr("resume from step-3")));
  const LoadReport resumed = Must(Resume(true)).value();
  EXPECT_EQ(resumed.checkpoint.step, 3);
  EXPECT_THAT(resumed.warnings, IsEmpty());
  // The run continues from step 3, and passes the checkpoints that had diverged.
  for (int step : {4, 8, 9}) EXPECT_THAT(Save(At(step), With(1)).warnings, IsEmpty());
  ExpectSteps({8, 9});
}

TEST_F(DivergenceTest, ASecondDivergenceAfterARollbackHasItsOwnFirstStep) {
  Save(At(1), With(1));
  for (int step : {2, 4}) Save(At(step), With(NAN));
  Save(At(3), With(1));
  EXPECT_EQ(Save(At(5), With(NAN)).checkpoint.divergence.value().first_step, 5);
}

TEST_F(DivergenceTest, AJobThatStartsOverIsComparedWithTheHigherSteps) {
  Save(At(10), With(1));
  Save(At(11), With(NAN));
  EXPECT_EQ(Save(At(1), With(NAN)).checkpoint.divergence.value().first_step, 1);
}

TEST_F(DivergenceTest, AMaskIsNewsOnlyWhenItTurnsToNan) {
  EXPECT_EQ(Save(At(1), With(1)).checkpoint.clean, true);
  EXPECT_EQ(Save(At(2), With(1, NAN)).checkpoint.divergence.value().tensor, "mask");
  EXPECT_EQ(Save(At(3), With(1)).checkpoint.clean, true);
}

TEST_F(DivergenceTest, SavingOverTheOnlyCleanCheckpointForgetsNothing) {
  const std::string last = run_ + "/last";
  Save(last, With(1));
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT(Save(last, With(NAN)).warnings, ElementsAre(HasSubstr("no other checkpoint")));
  }
  EXPECT_THAT(Resume(true), Fails(Code::kFailedPrecondition, "no clean checkpoint is left"));
}

TEST_F(DivergenceTest, AcceptedNumbersAreUsualFromThenOn) {
  Save(At(1), With(1));
  EXPECT_EQ(Save(At(2), With(NAN), {.accept_non_finite = true}).checkpoint.clean, true);
  EXPECT_THAT(Save(At(3), With(NAN)).warnings, IsEmpty());
}

TEST_F(DivergenceTest, WithNoCleanCheckpointTheFirstReleasesNewestStays) {
  for (int step : {1, 2}) MakeOld(Save(At(step), With(1)).checkpoint.path);
  Must(SetRetention(run_, {.keep_last = 1}));
  for (int step : {3, 4}) {
    EXPECT_EQ(Save(At(step), With(NAN)).checkpoint.divergence.value().tensor_count, 1);
  }
  ExpectSteps({2, 4});
  EXPECT_EQ(Must(Resume(true)).value().checkpoint.clean, std::nullopt);
  EXPECT_EQ(Save(At(5), With(1)).checkpoint.clean, true);
  ExpectSteps({5});
}

TEST_F(DivergenceTest, ACheckpointThatHasDivergedIsNeverTheBest) {
  Must(SetRetention(run_, {.keep_best = 1, .metric = "loss"}));
  Save(At(1), With(1), {.metrics = {{"loss", 1}}});
  Save(At(2), With(1), {.metrics = {{"loss", 2}}});
  Save(At(3), With(NAN), {.metrics = {{"loss", 0}}});
  ExpectSteps({1, 2, 3});
}

}  // namespace
}  // namespace shardkeep
