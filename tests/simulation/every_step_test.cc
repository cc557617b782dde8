// One fault at each durable step in turn: of a save, an overwrite, a pruning, gc and recovery.
#include "tests/simulation/world.h"
#include "tests/support/matchers.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

using Story = void (*)(World&);
using Strike = std::function<absl::Status(World&, Process&)>;

void SaveStep(World& world, int step) { world.Launch("job", 2, {{Order::kSave, step}}); }

// Each story sets up the run, and then starts the work that the fault is to strike.
void FirstSave(World& world) { SaveStep(world, 1); }

void Overwrite(World& world) {
  SaveStep(world, 1);
  world.Settle();
  SaveStep(world, 1);
}

void SaveAndPrune(World& world) {
  world.SetRetention(1);
  world.Settle();
  SaveStep(world, 1);
  world.Settle();
  SaveStep(world, 2);
}

void CleanUp(World& world) {
  SaveStep(world, 1);
  world.Settle();
  world.Launch("job", 2, {{Order::kSave, 2}, {Order::kSave, 3}});
  world.SetHook([&world](Process&, Op op, const std::string& path) {
    if (op == Op::kPublish && absl::EndsWith(path, "step-3/.metadata")) {
      world.Soon([&world] { world.LosePower(World::Records::kLost, [](size_t) { return true; }); });
    }
    return absl::OkStatus();
  });
  world.Settle();
  world.SetHook(nullptr);
  world.SetRetention(1);
  world.Settle();
  world.current().CollectGarbage();
}

bool IsDurable(Op op) {
  return op != Op::kOpen && op != Op::kRead && op != Op::kStat && op != Op::kList;
}

// Strikes before the `index`-th durable operation from now. Returns true after the strike, or false
// if the world runs out of events before that operation.
bool StrikeAt(World& world, int index, const Strike& strike) {
  const auto left = std::make_shared<int>(index);
  world.SetHook([&world, left, strike](Process& process, Op op, const std::string&) {
    return IsDurable(op) && (*left)-- == 0 ? strike(world, process) : absl::OkStatus();
  });
  while (*left >= 0 && world.Step()) {
  }
  return *left < 0;
}

Strike Between(const std::function<void(World&)>& fault) {
  return [fault](World& world, Process&) {
    world.Soon([&world, fault] { fault(world); });
    return absl::OkStatus();
  };
}

Strike PowerLoss() {
  return Between([](World& world) {
    world.LosePower(World::Records::kKept, [&](size_t) { return world.dice().OneIn(2); });
  });
}

Strike Crash(World::Records records) {
  return Between([records](World& world) { world.Restart(records); });
}

// Cuts the power at a step that the seed chooses. Any kLongestRecovery consecutive seeds pair each
// first fault with every step after it.
void CutPowerLater(World& world, uint64_t seed) {
  constexpr int kLongestRecovery = 80;
  const int index = static_cast<int>(seed * 37 % kLongestRecovery);
  const bool struck = StrikeAt(world, index, PowerLoss());
  EXPECT_FALSE(struck && index == kLongestRecovery - 1)
      << "a recovery has more steps than are tried";
}

class EveryStep
    : public testing::TestWithParam<std::tuple<SimulatedMaker, std::pair<const char*, Story>>> {
 protected:
  static const SimulatedMaker& back_end() { return std::get<0>(GetParam()); }
  static void Begin(World& world) { std::get<1>(GetParam()).second(world); }
  // The tests set lower bounds to prove that their faults fire. The bounds depend on the back end,
  // because the folder protocol has many more steps than a store in which a commit is a single
  // request.
  static bool is_posix() { return back_end().name == SimulatedBackEnds().front().name; }

  // Plays the story once for each of its steps, calling `strike` at that step and `then`
  // afterwards.
  static void ForEachStep(const Strike& strike, const std::function<void(World&)>& then = nullptr) {
    int index = 0;
    for (bool struck = true; struck; ++index) {
      World::Play(back_end(), kSeed, [&](World& world) {
        Begin(world);
        struck = StrikeAt(world, index, strike);
        if (then) then(world);
        world.Settle();
      });
    }
    EXPECT_GT(index, is_posix() ? 15 : 3);
  }

  static constexpr uint64_t kSeed = 1;
};

TEST_P(EveryStep, WhateverAPowerLossLeavesHoldsWhatWasAcknowledged) {
  World::Play(back_end(), kSeed, [&](World& world) {
    Begin(world);
    world.CheckEveryPowerLoss();
    world.Settle();
    EXPECT_GT(world.power_losses_checked(), is_posix() ? 100 : 3);
  });
}

TEST_P(EveryStep, SavingResumesAfterAPowerLoss) { ForEachStep(PowerLoss()); }

TEST_P(EveryStep, SavingResumesAfterAnError) {
  ForEachStep([](World&, Process&) { return absl::UnavailableError("I/O error"); });
}

TEST_P(EveryStep, ASaveRidesOutARestart) {
  for (const World::Records records : {World::Records::kKept, World::Records::kLost}) {
    ForEachStep(Crash(records), [](World& world) {
      world.Settle();
      EXPECT_THAT(world.ledger().results(), ElementsAre(testing::Key(Code::kOk))) << world.log();
    });
  }
}

TEST_P(EveryStep, ThePowerMayFailDuringTheRecoveryFromARestart) {
  ForEachSeed(1, [](uint64_t seed) {
    for (const World::Records records : {World::Records::kKept, World::Records::kLost}) {
      ForEachStep(Crash(records), [&](World& world) { CutPowerLater(world, seed++); });
    }
  });
}

TEST_P(EveryStep, AThawedCoordinatorUndoesNothing) {
  const Strike freeze = Between([](World& world) { world.Replace(/*ranks_move=*/false); });
  ForEachSeed(2, [&](uint64_t seed) {
    ForEachStep(freeze, [&](World& world) {
      world.Step();
      // The new launch has rolled back to step 1, so no higher step can make up for a lost
      // checkpoint.
      world.Launch("job", 1, {{Order::kSave, 1}, {Order::kLoad, 1}});
      world.Settle();
      world.Thaw();
      CutPowerLater(world, seed++);
    });
  });
}

TEST_P(EveryStep, APinThatSucceedsHolds) {
  int pins = 0;
  ForEachStep(Between([](World& world) { world.Replace(/*ranks_move=*/false); }),
              [&](World& world) {
                world.Step();
                world.current().Pin({Order::kSave, 1});
                world.Settle();
                pins += world.ledger().pins();
              });
  EXPECT_GT(pins, 0);
}

// Freezes the coordinator between a rename and its sync, and starts another.
void FreezeAfterRenameTo(World& world, const std::string& name) {
  const Process* renamer = nullptr;
  bool frozen = false;
  world.SetHook([&](Process& process, Op op, const std::string& path) {
    if (&process == renamer && !std::exchange(frozen, true))
      world.Soon([&world] { world.Replace(/*ranks_move=*/false); });
    if (op == Op::kPublish && absl::StrContains(path, name)) renamer = &process;
    return absl::OkStatus();
  });
  while (!frozen) ASSERT_TRUE(world.Step());
  world.SetHook(nullptr);
  world.Step();
}

TEST(PosixStories, ACleanerReliesOnNoCommitThatIsNotSafeYet) {
  World::Play(SimulatedBackEnds().front(), 1, [](World& world) {
    world.SetRetention(2);
    world.Settle();
    SaveStep(world, 1);
    world.Settle();
    SaveStep(world, 2);
    FreezeAfterRenameTo(world, "/step-2/.metadata");
    world.CheckEveryPowerLoss();
    SaveStep(world, 3);
    world.Settle();
    EXPECT_THAT(ReadVersion(world.store(), Order{Order::kLoad, 1}.path()), Fails(Code::kNotFound));
  });
}

TEST(PosixStories, ACleanerReliesOnNoRemovalThatIsNotSafeYet) {
  World::Play(SimulatedBackEnds().front(), 1, [](World& world) {
    SaveAndPrune(world);
    FreezeAfterRenameTo(world, "/step-1/.shardkeep-removal-");
    world.CheckEveryPowerLoss();
    world.current().CollectGarbage();
    world.Settle();
    EXPECT_THAT(ReadVersion(world.store(), Order{Order::kLoad, 1}.path()), Fails(Code::kNotFound));
  });
}

TEST(PosixStories, ThoseThatShouldPruneDo) {
  for (const Story story : {SaveAndPrune, CleanUp}) {
    World::Play(SimulatedBackEnds().front(), 1, [&](World& world) {
      story(world);
      world.Settle();
      EXPECT_THAT(ReadVersion(world.store(), Order{Order::kLoad, 1}.path()),
                  Fails(Code::kNotFound));
    });
  }
}

INSTANTIATE_TEST_SUITE_P(
    Of, EveryStep,
    testing::Combine(testing::ValuesIn(SimulatedBackEnds()),
                     testing::Values(std::pair("Save", &FirstSave),
                                     std::pair("Overwrite", &Overwrite),
                                     std::pair("Prune", &SaveAndPrune), std::pair("Gc", &CleanUp))),
    [](const auto& info) { return std::get<0>(info.param).name + std::get<1>(info.param).first; });

}  // namespace
}  // namespace shardkeep
