// Runs random programs under random faults. The Ledger checks the promises.
#include "tests/simulation/world.h"
#include "tests/support/matchers.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

struct Hazard {
  std::string name;
  // True if every call must still succeed despite this hazard.
  bool harmless;
  std::function<void(World&)> strike;
};

template <typename Items>
auto& PickFrom(World& world, Items& items) {
  return items[world.dice().Roll(0, std::ssize(items) - 1)];
}

int AnyStep(World& world) { return static_cast<int>(world.dice().Roll(1, 3)); }

// Launches a random program. It loads only what it has saved, and saves ascending steps, some of
// them twice.
void LaunchAny(World& world, const std::string& job) {
  Dice& dice = world.dice();
  std::vector<Order> orders = {{Order::kSave, AnyStep(world)}};
  for (int64_t left = dice.Roll(0, 4); left > 0; --left) {
    const auto kind = static_cast<Order::Kind>(dice.OneIn(2) ? 0 : dice.Roll(1, 2));
    orders.push_back({kind, orders.back().step + (kind == Order::kSave && dice.OneIn(2) ? 1 : 0)});
  }
  world.Launch(job, static_cast<int>(dice.Roll(1, 3)), orders);
}

// Returns a hazard that strikes one of the ranks that have not finished.
std::function<void(World&)> OnRank(void (*strike)(SimulatedRank&)) {
  return [strike](World& world) {
    std::vector<SimulatedRank*> busy;
    for (SimulatedRank& rank : world.ranks()) {
      if (!rank.finished()) busy.push_back(&rank);
    }
    if (!busy.empty()) strike(*PickFrom(world, busy));
  };
}

void FailOneOperation(World& world) {
  world.SetHook([left = world.dice().Roll(0, 20)](Process&, Op, const std::string&) mutable {
    return left-- == 0 ? absl::UnavailableError("I/O error") : absl::OkStatus();
  });
}

void CutPower(World& world) {
  const auto records = world.dice().OneIn(2) ? World::Records::kKept : World::Records::kLost;
  world.LosePower(records, [&](size_t) { return world.dice().OneIn(2); });
  LaunchAny(world, "job");
}

const std::vector<Hazard>& Hazards() {
  static const std::vector<Hazard> hazards = {
      {"a message is lost", true, &World::LoseMessage},
      {"a call is repeated", true, OnRank([](SimulatedRank& rank) { rank.Retry(); })},
      {"a restart", true, [](World& w) { w.Restart(World::Records::kKept); }},
      {"gc", true, [](World& w) { w.current().CollectGarbage(); }},
      {"a restart with no catalog", false, [](World& w) { w.Restart(World::Records::kLost); }},
      {"a second coordinator", false, [](World& w) { w.Replace(w.dice().OneIn(2)); }},
      {"a thaw", false, &World::Thaw},
      {"gc by any coordinator", false,
       [](World& w) { PickFrom(w, w.coordinators()).CollectGarbage(); }},
      {"a pin", false,
       [](World& w) {
         w.current().Pin({Order::kSave, AnyStep(w)});
       }},
      {"a new launch", false, [](World& w) { LaunchAny(w, "job"); }},
      {"another job", false, [](World& w) { LaunchAny(w, "other"); }},
      {"an abort", false,
       [](World& w) { w.current().coordinator().Cancel("job", absl::CancelledError("abort")); }},
      {"a rank is killed", false, OnRank([](SimulatedRank& rank) { rank.Kill(); })},
      {"a rank freezes", false, OnRank([](SimulatedRank& rank) { rank.frozen = true; })},
      {"a rank gives up", false, OnRank([](SimulatedRank& rank) { rank.GiveUp(); })},
      {"a rank is interrupted", false, OnRank([](SimulatedRank& rank) { rank.Interrupt(); })},
      {"a long pause", false,
       [](World& w) {
         for (int i = 0; i < 5; ++i) w.Tick();
       }},
      {"an I/O error", false, FailOneOperation},
      {"a power loss", false, CutPower},
  };
  return hazards;
}

// Each schedule uses only some of the hazards, because with all of them few saves would get far.
void RunSchedule(World& world, std::map<std::string, int>& counts) {
  Dice& dice = world.dice();
  const bool harmless = dice.OneIn(8);
  std::vector<const Hazard*> hazards = {&Hazards().front()};
  for (const Hazard& hazard : Hazards()) {
    if (harmless ? hazard.harmless : dice.OneIn(3)) hazards.push_back(&hazard);
  }
  if (dice.OneIn(2)) world.SetRetention(dice.Roll(1, 2));
  world.Settle();
  LaunchAny(world, "job");
  const int64_t gap = dice.Roll(4, 80);
  for (int64_t left = dice.Roll(1, 12); left > 0; --left) {
    for (int64_t steps = dice.Roll(0, gap); steps > 0 && world.Step();) --steps;
    const Hazard& hazard = *PickFrom(world, hazards);
    world.Log("HAZARD: ", hazard.name);
    hazard.strike(world);
    ++counts[hazard.name];
  }
  world.Settle();
  counts["pins that succeeded"] += world.ledger().pins();
  counts["saves that reused files"] += world.ledger().reusing_saves();
  counts["ranges from peers"] += world.peer_transfers;
  for (const auto& [code, count] : world.ledger().results()) {
    if (harmless && code != Code::kOk) throw std::runtime_error("a harmless fault failed a call");
    counts[absl::StatusCodeToString(code)] += count;
  }
}

class Schedules : public testing::TestWithParam<SimulatedMaker> {};

TEST_P(Schedules, KeepEveryPromise) {
  std::map<std::string, int> counts;
  const uint64_t passed = ForEachSeed(1000, [&](uint64_t seed) {
    World::Play(GetParam(), seed, [&](World& world) { RunSchedule(world, counts); });
  });
  std::cout << passed << " schedules: " << absl::StrJoin(counts, ", ", absl::PairFormatter(" "))
            << "\n";
  if (passed < 500) return;
  for (const Hazard& hazard : Hazards()) EXPECT_GT(counts[hazard.name], 0) << hazard.name;
  for (const char* code : {"OK", "UNKNOWN", "ABORTED", "DEADLINE_EXCEEDED", "UNAVAILABLE",
                           "pins that succeeded", "saves that reused files", "ranges from peers"}) {
    EXPECT_GT(counts[code], 0) << code;
  }
}

TEST_P(Schedules, AnyOlderFolderMayBeDeletedAtAnyMoment) {
  constexpr int kSteps = 6;
  int reusing_saves = 0;
  ForEachSeed(200, [&](uint64_t seed) {
    World::Play(GetParam(), seed, [&](World& world) {
      std::vector<Order> orders;
      for (int step = 1; step <= kSteps; ++step) orders.push_back({Order::kSave, step});
      orders.push_back({Order::kLoad, kSteps});
      world.Launch("job", static_cast<int>(world.dice().Roll(1, 3)), orders);
      for (const int64_t gap = world.dice().Roll(2, 60); world.Step();) {
        const auto step = static_cast<int>(world.dice().Roll(1, kSteps - 1));
        if (world.dice().OneIn(static_cast<int>(gap)) && world.ledger().IsAcknowledged(step))
          world.DeleteFolder(step);
      }
      world.Settle();
      if (world.ledger().results().size() != 1) throw std::runtime_error("a call has failed");
      reusing_saves += world.ledger().reusing_saves();
    });
  });
  EXPECT_GT(reusing_saves, 0);
}

TEST_P(Schedules, ASeedReplaysItsSchedule) {
  std::map<std::string, int> counts;
  std::set<std::string> logs;
  for (int run = 0; run < 40; ++run) {
    World world(GetParam(), run % 20);
    RunSchedule(world, counts);
    logs.insert(world.log());
  }
  EXPECT_EQ(logs.size(), 20);
}

INSTANTIATE_TEST_SUITE_P(On, Schedules, testing::ValuesIn(SimulatedBackEnds()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace shardkeep
