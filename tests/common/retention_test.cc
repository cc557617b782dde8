#include "common/lifecycle/retention.h"

#include <cmath>
#include <set>

#include "tests/support/arrays.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

Listed Committed(const std::string& name, int64_t step, double loss = NAN) {
  Listed listed{"/run/" + name};
  listed.summary.set_state(v1::CheckpointSummary::STATE_COMMITTED);
  listed.summary.set_id(name);
  listed.summary.set_step(step);
  (*listed.summary.mutable_metrics())["loss"] = loss;
  return listed;
}

v1::Retention Rules(uint32_t last, uint32_t every = 0, uint32_t best = 0) {
  v1::Retention rules;
  rules.set_keep_last(last);
  rules.set_keep_every(every);
  rules.set_keep_best(best);
  rules.set_metric("loss");
  return rules;
}

std::set<std::string> Doomed(const v1::Retention& rules, const std::vector<Listed>& listing,
                             size_t anchor) {
  std::set<std::string> ids;
  for (const RetentionDecision& decision : Must(ApplyRetention(rules, listing, listing[anchor]))) {
    if (!decision.keep) ids.insert(decision.checkpoint->summary.id());
  }
  return ids;
}

TEST(RetentionRulesTest, NamesThatAllGiveOneStepAreReported) {
  const std::vector<Listed> listing = {Committed("step1_v10", 1), Committed("step1_v20", 1),
                                       Committed("step1_v30", 1)};
  EXPECT_THAT(ApplyRetention(Rules(1), listing, listing[2]),
              Fails(absl::StatusCode::kFailedPrecondition, "must differ only in a step"));
}

TEST(RetentionRulesTest, AFollowerThatMovesOnWithoutScoringIsReported) {
  std::vector<Listed> listing;
  for (int step : {1, 2, 3}) {
    listing.push_back(Committed(absl::StrCat("step-", step), step));
    listing.back().summary.mutable_committed_at()->set_seconds(step);
  }
  const auto apply = [&](int step_in_hand) {
    LeaseTerms follower;
    follower.after = absl::FromUnixSeconds(step_in_hand);
    return ApplyRetention(Rules(1, 0, 1), listing, listing[2], {follower});
  };
  EXPECT_TRUE(Must(apply(1))[0].keep);
  EXPECT_THAT(apply(2), Fails(absl::StatusCode::kFailedPrecondition, "no checkpoint has a value"));
}

TEST(RetentionRulesTest, TheyAgreeWithCountingOneByOne) {
  size_t doomed = 0;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    std::vector<Listed> listing;
    for (int64_t step = 0; step < 30; step += dice.Roll(1, 3)) {
      const std::string prefix = dice.OneIn(4) ? "step-ema-" : "step-";
      listing.push_back(Committed(prefix + std::to_string(step), step, dice.Roll(0, 8)));
      listing.back().summary.set_pinned(dice.OneIn(8));
      if (dice.OneIn(8)) listing.back().summary.set_state(v1::CheckpointSummary::STATE_DAMAGED);
    }
    const size_t at = dice.Roll(0, std::ssize(listing) - 1);
    listing[at].summary.set_state(v1::CheckpointSummary::STATE_COMMITTED);
    v1::Retention rules = Rules(dice.Roll(0, 3), 4 * dice.Roll(0, 2), dice.Roll(0, 2));
    rules.set_maximize(dice.OneIn(2));

    const auto counts = [&](size_t i) {
      const auto is_ema = [&](size_t j) { return absl::StrContains(listing[j].path, "ema"); };
      return i <= at && listing[i].committed() && is_ema(i) == is_ema(at);
    };
    const auto score = [&](size_t i) {
      return std::pair((rules.maximize() ? 1 : -1) * listing[i].summary.metrics().at("loss"), i);
    };
    std::set<std::string> expected;
    for (size_t i = 0; i < at; ++i) {
      uint32_t later = 0;
      uint32_t better = 0;
      for (size_t j = 0; j < listing.size(); ++j) {
        later += counts(j) && j > i ? 1 : 0;
        better += counts(j) && score(j) > score(i) ? 1 : 0;
      }
      const v1::CheckpointSummary& one = listing[i].summary;
      const bool kept = later < rules.keep_last() || better < rules.keep_best() || one.pinned() ||
                        (rules.keep_every() > 0 && one.step() % rules.keep_every() == 0);
      const bool has_rule = rules.keep_last() + rules.keep_every() + rules.keep_best() > 0;
      if (has_rule && counts(i) && !kept) expected.insert(one.id());
    }
    ASSERT_EQ(Doomed(rules, listing, at), expected);
    doomed += expected.size();
  }
  EXPECT_GT(doomed, 2000);
}

TEST(RetentionRulesTest, NotANumberIsNeverTheBest) {
  const std::vector<Listed> listing = {Committed("s1", 1, 5), Committed("s2", 2),
                                       Committed("s3", 3)};
  EXPECT_THAT(Doomed(Rules(0, 0, 2), listing, 2), ElementsAre("s2"));
}

TEST(RetentionRulesTest, AMetricThatNobodySavesDeletesNothing) {
  const std::vector<Listed> listing = {Committed("s1", 1, 5), Committed("s2", 2, 6)};
  v1::Retention rules = Rules(1, 0, 1);
  rules.set_metric("los");
  EXPECT_THAT(ApplyRetention(rules, listing, listing[1]),
              Fails(Code::kFailedPrecondition, "'los'"));
}

TEST(RetentionRulesTest, ANameWithNoNumberStartsNoSeries) {
  const std::vector<Listed> listing = {Committed("best", 1), Committed("last1", 2),
                                       Committed("last", 3)};
  EXPECT_THAT(Doomed(Rules(1), listing, 2), IsEmpty());
}

TEST(RetentionRulesTest, NamesThatOnlyLookLikeASeriesDrawAWarning) {
  for (const std::string pattern : {"step-#-loss=0.#.ckpt", "epoch#-batch#0"}) {
    std::vector<Listed> listing;
    for (const char digit : {'1', '2', '3'}) {
      std::string name = pattern;
      std::replace(name.begin(), name.end(), '#', digit);
      listing.push_back(Committed(name, digit));
    }
    EXPECT_THAT(ApplyRetention(Rules(1), listing, listing[2]),
                Fails(Code::kFailedPrecondition, "must differ only in a step"));
  }
}

TEST(RetentionRulesTest, AnEpochAndAVersionDoNotStartANewSeries) {
  const std::vector<Listed> listing = {
      Committed("epoch=0-step=1.ckpt", 1), Committed("epoch=1-step=2-v1.ckpt", 2),
      Committed("ema-epoch=1-step=2.ckpt", 2), Committed("epoch=9-step=3.ckpt", 3),
      Committed("epoch=2-step=4.ckpt", 4)};
  EXPECT_THAT(Doomed(Rules(1), listing, 4),
              ElementsAre("epoch=0-step=1.ckpt", "epoch=1-step=2-v1.ckpt"));
}

TEST(RetentionRulesTest, AnyOtherNumberStartsANewSeries) {
  for (const std::string pattern : {"seed#-step#.ckpt", "lr1e-#-step#", "tp2-ep#-step-#"}) {
    const auto name = [&](char digit) {
      std::string filled = pattern;
      std::replace(filled.begin(), filled.end(), '#', digit);
      return filled;
    };
    const std::vector<Listed> listing = {Committed(name('1'), 1), Committed(name('2'), 2)};
    EXPECT_THAT(Doomed(Rules(1), listing, 1), IsEmpty()) << pattern;
  }
}

TEST(RetentionRulesTest, ACopyTakesNobodysPlace) {
  const std::vector<Listed> listing = {Committed("s0", 0), Committed("s1", 1), Committed("s02", 2),
                                       Committed("s2", 2), Committed("s3", 3)};
  EXPECT_THAT(Doomed(Rules(3), listing, 4), ElementsAre("s0"));
}

TEST(RetentionRulesTest, ALinkKeepsItsTargetAndIsNotCounted) {
  std::vector<Listed> listing = {Committed("s1", 1), Committed("s9", 1), Committed("s2", 2),
                                 Committed("s3", 3), Committed("s4", 4)};
  listing[1].summary.set_link(true);
  listing[1].summary.set_id("s1");
  EXPECT_THAT(Doomed(Rules(2), listing, 4), ElementsAre("s2"));
}

}  // namespace
}  // namespace shardkeep
