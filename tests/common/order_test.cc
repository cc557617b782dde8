// Tests of which number in a name is a step, and of the resulting order of a run's checkpoints.
#include "common/lifecycle/order.h"

#include "common/format/step_in_name.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

TEST(OrderTest, NamesThatHaveAStep) {
  for (const char* name :
       {"step-100", "100", "ckpt100", "checkpoint-100", "iter_0000100", "global_step100",
        "gpt2-100", "llama-3-70-100", "epoch=1-step=100.ckpt", "step=100-val_loss=0.93",
        "Step_100_final", "2026-12-28_23-46-59_step100", "2026-12-28-100", "model.100",
        "warmup_steps=5-100", "iter2-checkpoint-100", "step1_sft-100", "step100_rank0",
        "step_100_epoch_2"}) {
    EXPECT_EQ(StepInName(absl::StrCat("/step-7/", name)), 100) << name;
  }
}

TEST(OrderTest, NamesThatOnlyEndInDigits) {
  for (const char* name :
       {"2026-12-28_23-46-59", "2026-12-28", "2026-12-28T23:46", "2026-12-28_23-46",
        "20261228-234659", "2026-12-28_234659", "run_23-46-59", "Dec28_23-46-59",
        "epoch=1-val_loss=0.93", "lr=1e-05", "v1.5", "ckpt-a3f9c2", "step-10k", "1766965619.25"}) {
    EXPECT_EQ(StepInName(absl::StrCat("/step-7/", name)), std::nullopt) << name;
  }
}

TEST(OrderTest, TheFirstReleasesGuessesAreJudgedAgain) {
  v1::Commit commit;
  commit.set_step(59);
  EXPECT_EQ(StepOf(commit, "/run/2026-12-28_23-46-59"), std::nullopt);
  EXPECT_EQ(StepOf(commit, "/run/step=100-loss=0.59"), 100);
  EXPECT_EQ(StepOf(commit, "/run/step-59"), 59);
  EXPECT_EQ(StepOf(commit, "/run/renamed-3"), 59);
  commit.set_step_given(true);
  EXPECT_EQ(StepOf(commit, "/run/2026-12-28_23-46-59"), 59);
}

// `names` are in the order of their commits.
std::vector<std::string> InRunOrder(const std::vector<std::string>& names) {
  std::vector<Listed> listing;
  for (size_t i = names.size(); i-- > 0;) {
    Listed& listed = listing.emplace_back(Listed{"/run/" + names[i]});
    if (const auto step = StepInName(listed.path)) listed.summary.set_step(*step);
    *listed.summary.mutable_committed_at() =
        ToTimestamp(absl::FromUnixSeconds(static_cast<int64_t>(i) + 1));
  }
  SortRun(listing);
  std::vector<std::string> sorted;
  sorted.reserve(listing.size());
  for (const Listed& listed : listing) sorted.emplace_back(BaseName(listed.path));
  return sorted;
}

TEST(OrderTest, WithoutTrueStepsTheTimeOfCommitDecides) {
  const std::vector<std::vector<std::string>> runs = {
      {"2026-12-28_23-46-59", "2026-12-29_08-10-05"},
      {"epoch=1-val_loss=0.93", "epoch=2-val_loss=0.12"},
      {"epoch1-batch900", "epoch2-batch50", "epoch2-batch60"},
      {"step-900", "2026-12-29_08-10-05", "step-1000", "2026-12-30_01-00-00"},
      {"epoch1-batch900", "step-5"},
      {"epoch1_step900.ckpt", "epoch2_step50.ckpt"},
      {"epoch1_step900", "epoch2_step50"},
      {"step900_epoch1", "step50_epoch2"},
      {"iter1-checkpoint-900", "iter2-checkpoint-50"},
      {"ckpt_20261228", "ckpt_1766965619", "step-100"},
      {"last", "2026-12-29_08-10-05", "best"}};
  for (const std::vector<std::string>& names : runs) EXPECT_EQ(InRunOrder(names), names);
}

TEST(OrderTest, TrueStepsOutrankTimeAndNamesWithNoNumber) {
  EXPECT_THAT(InRunOrder({"gpt2-900", "best", "gpt2-500", "final"}),
              ElementsAre("best", "final", "gpt2-500", "gpt2-900"));
  EXPECT_THAT(InRunOrder({"epoch=2-step=200", "epoch=1-step=100"}),
              ElementsAre("epoch=1-step=100", "epoch=2-step=200"));
}

}  // namespace
}  // namespace shardkeep
