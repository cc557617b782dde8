// Tests of what a program can do to its calls from outside: interrupt them, fail them, and protect
// them with a token.
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

TEST(Control, ARankThatMakesFewerAttemptsInACallIsInStepAtTheNext) {
  Cluster cluster;
  Job job(cluster, 2, [](ClientOptions& options) { options.timeout = absl::Milliseconds(500); });
  const auto reduced = job.OnAll([&](int r) {
    const auto compute = [&]() -> absl::StatusOr<State> {
      // Rank 1 never reaches this barrier within the call.
      if (r == 0) job.rank(r).collectives().Barrier().IgnoreError();
      return absl::InternalError("no value");
    };
    return job.rank(r)
        .collectives()
        .AllReduce(compute, [](const auto&) { return State(); })
        .status();
  });
  EXPECT_THAT(reduced, Each(testing::Not(Ok())));
  const auto numbers =
      job.OnAll([&](int r) { return CallScope(job.rank(r).calls()).call().number; });
  EXPECT_THAT(numbers, ElementsAre(2, 2));
}

TEST(Control, AnInterruptedWaitFailsTheSaveForARankThatComesLater) {
  Cluster cluster;
  std::atomic<bool> interrupted = true;
  Job job(cluster, 2, [&](ClientOptions& options) {
    options.io.interrupted = [&, first = options.rank == 0, polls = 0]() mutable {
      return first && interrupted && ++polls > 4;
    };
  });
  const std::string path = cluster.Path("step-1");
  EXPECT_THAT(job.rank(0).Save(path, Halves(1)[0], {}), Fails(Code::kCancelled, "interrupted"));
  EXPECT_THAT(job.rank(1).Save(path, Halves(1)[1], {}), Fails(Code::kCancelled, "rank 0"));
  interrupted = false;
  EXPECT_THAT(job.Save(path, Halves(2)), Each(Ok()));
}

TEST(Control, FailSaveReachesTheOtherRanks) {
  Cluster cluster;
  Job job(cluster, 2);
  const std::string path = cluster.Path("step-1");
  EXPECT_THAT(job.OnAll([&](int r) {
    return r == 1 ? job.rank(r).FailSave(path, absl::NotFoundError("no state"))
                  : job.rank(r).Save(path, Halves(1)[r], {.overwrite = false}).status();
  }),
              Each(Fails(Code::kNotFound, "rank 1", "no state")));
}

TEST(Control, ACoordinatorWithATokenServesOnlyThoseWhoHaveIt) {
  const TempFolder root;
  const std::string token = "0123456789abcdef";
  const auto daemon =
      Must(Daemon::Start({"127.0.0.1:0", std::nullopt, {root.path()}, {.token = token}}));
  const auto save = [&](const std::string& given) {
    return Must(Client::Connect({.address = daemon->address(), .token = given}))
        .Save(root / "a", Mapping{{"w", 1}});
  };
  EXPECT_THAT(save(""), Fails(Code::kUnauthenticated, "SHARDKEEP_TOKEN_FILE"));
  EXPECT_THAT(save(token + "0"), Fails(Code::kUnauthenticated));
  EXPECT_THAT(NamesIn(root.path()), IsEmpty());
  EXPECT_THAT(save(token), Ok());
}

}  // namespace
}  // namespace shardkeep
