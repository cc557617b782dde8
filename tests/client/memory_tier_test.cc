// Checks the memory tier with real threads and sockets, and the planner of its replication.
#include <filesystem>

#include "client/tier/tier_runner.h"
#include "common/base/status.h"
#include "common/tier/replication.h"
#include "tests/support/cluster.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

// A launch of two ranks, whose nodes have the names in `nodes`.
class TierJob {
 public:
  TierJob(Cluster& cluster, const TempFolder& memory, const std::string& nodes)
      : job_(cluster, 2, [&](ClientOptions& options) {
          options.node = nodes.substr(options.rank, 1);
          options.io = {.threads = 2, .buffer_bytes = 2 << 20};
        }) {
    for (int r = 0; r < 2; ++r) {
      runners_.push_back(Must(TierRunner::Open(
          job_.rank(r), {cluster.Path("run"), memory / nodes.substr(r, 1), 0, 3})));
    }
  }

  // Returns rank 0's level.
  std::shared_ptr<LevelCell> Save(int step) {
    return job_.OnAll([&](int r) {
      const FastSaveJob save;
      const std::string path = absl::StrCat(runners_[r]->tier().run(), "/step-", step);
      Must(job_.rank(r)
               .AsyncSave(path, StateAt(step, r), {.step = step}, {}, runners_[r]->Detour(save))
               .committed.get());
      return save.level;
    })[0];
  }

  // Expects the state of `step`, and returns rank 0's report.
  LoadReport Restore(int step) {
    return job_.OnAll([&](int r) {
      State target = StateAt(-1, r);
      LoadReport report;
      const auto load = [&](const std::string& path, CopyReads& reads) {
        SK_ASSIGN_OR_RETURN(report, job_.rank(r).Load(path, target, {}, {.copies = &reads}));
        return absl::OkStatus();
      };
      Must(runners_[r]->Restore(job_.rank(r).collectives(), {}, {}, load));
      EXPECT_TRUE(FloatsOf(target["w"]) == FloatsOf(StateAt(step, r)["w"]));
      return report;
    })[0];
  }

  std::vector<absl::Status> Close() {
    return job_.OnAll([&](int r) { return runners_[r]->tier().Close(/*clear=*/true); });
  }

 private:
  // Each rank has several chunks.
  static State StateAt(int step, int rank) {
    constexpr int kHalf = 300'001;
    return Mapping{
        {"w", Floats(2 * kHalf, rank * kHalf, std::vector<float>(kHalf, 2.0F * step + rank))}};
  }

  Job job_;
  std::vector<std::shared_ptr<TierRunner>> runners_;
};

TEST(MemoryTierTest, CopiesOutliveTheRanksANodeAndTheCoordinator) {
  Cluster cluster;
  const TempFolder memory;
  {
    TierJob first(cluster, memory, "ab");
    for (int step = 1; step <= 4; ++step) EXPECT_GE(*first.Save(step), v1::LEVEL_REPLICATED);
    cluster.Restart();
    EXPECT_EQ(*first.Save(5), v1::LEVEL_REPLICATED);
  }
  cluster.Restart(/*keep_catalog=*/false);
  std::filesystem::remove_all(memory / "a");
  TierJob second(cluster, memory, "xb");
  const LoadReport report = second.Restore(5);
  EXPECT_EQ(report.bytes_read + report.bytes_from_node, 0);
  EXPECT_GT(report.bytes_from_peers, 0);
  const std::shared_ptr<LevelCell> level = second.Save(7);
  for (const absl::Status& closed : second.Close()) Must(closed);
  EXPECT_EQ(*level, v1::LEVEL_DURABLE);
  EXPECT_EQ(StoredW(cluster.Path("run/step-7")).back(), 15);
  EXPECT_THAT(ShardFilesUnder(memory.path()), IsEmpty());
}

TEST(MemoryTierTest, ADamagedCopyIsNeverFlushed) {
  Cluster cluster;
  const TempFolder memory;
  TierJob job(cluster, memory, "ab");
  job.Save(1);
  for (const std::string& file : ShardFilesUnder(memory / "b")) FlipBits(file, 100'000, 1);
  for (const absl::Status& closed : job.Close()) EXPECT_TRUE(absl::IsDataLoss(closed)) << closed;
  EXPECT_FALSE(ReadMetadata(cluster.Path("run/step-1")).ok());
  EXPECT_EQ(ShardFilesUnder(memory.path()).size(), 4);
}

TEST(ReplicationPlanner, EachFileGetsOneHolderOnAnotherNode) {
  ForEachSeed(200, [](uint64_t seed) {
    Dice dice(seed);
    std::vector<v1::ReplicationOffer> offers(dice.Roll(2, 24));
    const int64_t nodes = dice.Roll(2, std::ssize(offers));
    for (int rank = 0; rank < std::ssize(offers); ++rank) {
      v1::ReplicationOffer& offer = offers[rank];
      offer.set_node(absl::StrCat(rank < nodes ? rank : dice.Roll(0, nodes - 1)));
      offer.set_folder(offer.node());
      offer.set_budget_bytes(uint64_t{1} << 40);
      offer.add_files()->set_rank(rank);
    }
    std::vector<int> holders(offers.size());
    std::map<std::string, std::set<std::string>> peers;
    const Replication replication = Must(PlanReplication(offers, "key"));
    for (size_t rank = 0; rank < offers.size(); ++rank) {
      v1::ReplicationPlan plan;
      ASSERT_TRUE(plan.ParseFromString(replication.plans[rank]));
      EXPECT_EQ(plan.level(), v1::LEVEL_REPLICATED);
      for (int i = 0; i < plan.fetches_size(); ++i) {
        const uint32_t source = plan.fetches(i).files(0).rank();
        EXPECT_EQ(plan.access().peers(i).rank(), source);
        EXPECT_NE(offers[source].node(), offers[rank].node());
        peers[offers[rank].node()].insert(offers[source].node());
        ++holders[source];
      }
    }
    EXPECT_THAT(holders, testing::Each(1));
    for (const auto& [node, sources] : peers) EXPECT_EQ(sources.size(), 1) << node;
  });
}

}  // namespace
}  // namespace shardkeep
