// Runs jobs with the memory tier, one after another, on nodes that come and go. The TierLedger
// checks each resume.
#include <cmath>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "common/format/manifest_file.h"
#include "common/store/retry.h"
#include "common/tier/copy_files.h"
#include "tests/simulation/tier_ledger.h"
#include "tests/simulation/tier_rank.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

constexpr int kEventsInATick = 400;
// This has room for little more than two generations of four ranks on two nodes.
constexpr uint64_t kTightBudgetBytes = kNoteRoomBytes + 62'000;

State TrainingState(int64_t version, bool is_clean, const ClientOptions& options) {
  State state = StateOf(version, options.rank, options.world_size);
  state["loss"] = Floats(1, 0, {is_clean ? 1.0F : NAN});
  return state;
}

class TierStory {
 public:
  TierStory(World& world, std::map<std::string, int>& counts) : world_(world), counts_(counts) {
    world.medium().SetObserver([this](const SimulatedBackEnd::Change& change) {
      world_.Log(change.text);
      if (change.kind != SimulatedBackEnd::Change::kCommitted) return;
      ledger_.Committed(
          std::stoi(Must(PeekCommit(world_.store().blobs(), change.path)).attempt().launch()));
    });
  }
  ~TierStory() {
    for (const TierLaunch& launch : launches_) {
      for (TierRank* rank : launch.ranks) rank->Crash();
    }
  }

  void Play() {
    for (int64_t left = dice_.Roll(2, 5); left > 0; --left) {
      TierLaunch& launch = Start(/*is_calm=*/false);
      for (int64_t hazards = dice_.Roll(1, 3); hazards > 0; --hazards) {
        Run(launch, dice_.Roll(0, 150 * std::ssize(launch.ranks)));
        Strike(launch);
      }
      Run(launch, dice_.Roll(0, 100));
      End(launch);
    }
    world_.SetHook(nullptr);
    world_.Thaw();
    TierLaunch& last = Start(/*is_calm=*/true);
    Run(last, INT64_MAX);
    if (last.closed != std::ssize(last.ranks) ||
        ledger_.LevelOf(last.newest) != v1::LEVEL_DURABLE) {
      throw std::runtime_error("a job with no faults has not made its last save durable");
    }
  }

 private:
  struct TierLaunch {
    int number = 0;
    std::vector<int> nodes;
    std::vector<TierRank*> ranks;
    bool wants_clean = false;
    bool goes_on_after_errors = false;
    // The launch makes this many saves. It diverges at the save with the number `diverges_at`.
    int64_t saves = 0;
    int64_t diverges_at = 0;
    // The launch stops after its saves without closing, and can then be frozen.
    bool lingers = false;
    std::optional<int64_t> resumed;
    int64_t newest = 0;
    int ended = 0;
    int closed = 0;
  };

  std::string FolderOf(int node) const { return folders_ / absl::StrCat(node); }

  TierLaunch& Start(bool is_calm) {
    TierLaunch& launch = launches_.emplace_back();
    launch.number = static_cast<int>(launches_.size());
    if (dice_.OneIn(3))
      std::rotate(nodes_.begin(), nodes_.begin() + dice_.Roll(1, 3), nodes_.end());
    if (launch.number == 1 || dice_.OneIn(3)) {
      world_size_ = static_cast<int>(dice_.Roll(1, 4));
      node_count_ = static_cast<int>(dice_.Roll(std::min(2, world_size_), world_size_));
    }
    if (budget_bytes_ == kTightBudgetBytes && dice_.OneIn(2)) {
      world_size_ = 4;
      node_count_ = 2;
    }
    ledger_.Launched();
    launch.nodes.assign(nodes_.begin(), nodes_.begin() + node_count_);
    launch.wants_clean = dice_.OneIn(3);
    launch.goes_on_after_errors = dice_.OneIn(2);
    launch.saves = dice_.Roll(is_calm ? 1 : 0, 7);
    // A run's first save is clean whatever it holds.
    launch.diverges_at = !is_calm && dice_.OneIn(3) ? dice_.Roll(3, 5) : INT64_MAX;
    launch.goes_on_after_errors &= launch.diverges_at == INT64_MAX;
    launch.lingers = !is_calm && dice_.OneIn(3);
    const int fault_period = !is_calm && dice_.OneIn(4) ? 30 : 0;
    world_.Log("launch ", launch.number, " starts on the nodes ", absl::StrJoin(launch.nodes, " "),
               launch.wants_clean ? ", clean" : "");
    for (int rank = 0; rank < world_size_; ++rank) {
      // Each launch is a job of its own, so that the coordinator fences nothing.
      ClientOptions options{"", rank, world_size_, absl::StrCat(launch.number),
                            absl::StrCat("job ", launch.number)};
      options.lease = absl::Seconds(20);
      options.timeout = absl::Seconds(60);
      const int node = launch.nodes[rank % node_count_];
      options.node = absl::StrCat("node ", node);
      auto owned = std::make_unique<TierRank>(
          world_, options,
          TierOptions{kSimulatedRun, FolderOf(node), budget_bytes_, durable_steps_}, launch.ranks);
      TierRank& own = *launch.ranks.emplace_back(owned.get());
      own.fault_period = fault_period;
      world_.Adopt(std::move(owned));
      own.Spawn([this, &launch, &own] {
        Train(launch, own);
        ++launch.ended;
      });
    }
    return launch;
  }

  void Train(TierLaunch& launch, TierRank& rank) {
    State state = TrainingState(-1, true, rank.options());
    const int restarts = counts_["a restart of the coordinator"];
    const auto restored = rank.Restore(launch.wants_clean, state);
    if (!restored.ok()) return;
    int64_t version =
        *restored ? VersionIn(state, rank.options().rank, rank.options().world_size) : 0;
    world_.Log(rank.name(), " resumes from ", version);
    if (!launch.resumed) {
      ledger_.Resumed(
          version, launch.wants_clean, launch.nodes,
          rank.fault_period == 0 && restarts == counts_["a restart of the coordinator"]);
    }
    if (std::exchange(launch.resumed, version).value_or(version) != version)
      throw std::runtime_error("a resume has mixed two steps");
    int64_t step = 0;
    if (*restored) {
      const LoadReport& report = **restored;
      step = *report.checkpoint.step;
      counts_["resumes from the node"] += report.bytes_from_node > 0;
      counts_["resumes from peers"] += report.bytes_from_peers > 0;
      counts_["fallbacks with a warning"] += report.bytes_read > 0 && !report.warnings.empty();
    }
    const bool was_clean = !*restored || !std::isnan(FloatsOf(*state.Find("loss"))[0]);
    for (int save = 1; save <= launch.saves; ++save) {
      const int64_t parent = std::exchange(version, VersionOf(launch.number, save));
      const bool is_clean = was_clean && save < launch.diverges_at;
      const FastSaveJob job{false, ledger_.Began(launch.newest = version, parent, launch.number,
                                                 is_clean, launch.nodes)};
      const absl::Status saved =
          rank.Save(++step, TrainingState(version, is_clean, rank.options()), job);
      counts_["saves that were skipped"] +=
          saved.ok() && launch.nodes.size() > 1 && *job.level < v1::LEVEL_REPLICATED;
      counts_["saves that diverged"] += saved.ok() && !is_clean;
      CheckBudgets(launch);
      if (!saved.ok() && !launch.goes_on_after_errors) return;
    }
    if (!launch.lingers) launch.closed += rank.Close().ok() ? 1 : 0;
  }

  void CheckBudgets(const TierLaunch& launch) {
    for (const int node : launch.nodes) {
      if (BytesUnder(FolderOf(node)) > budget_bytes_)
        throw std::runtime_error("a node has exceeded its budget");
    }
  }

  // Runs at most `events`, and stops early once the launch's program has ended.
  void Run(const TierLaunch& launch, int64_t events) {
    for (; events > 0 && launch.ended < std::ssize(launch.ranks); --events) {
      world_.Step();
      if (world_.events() % kEventsInATick != 0) continue;
      for (const TierLaunch& any : launches_) {
        for (TierRank* rank : any.ranks) rank->Heartbeat();
      }
      world_.Tick();
    }
  }

  void Strike(TierLaunch& launch) {
    const std::vector<std::pair<std::string, std::function<void()>>> hazards = {
        {"a restart of the coordinator",
         [&] { world_.Restart(dice_.OneIn(2) ? World::Records::kKept : World::Records::kLost); }},
        {"a rank is killed",
         [&] { launch.ranks[dice_.Roll(0, std::ssize(launch.ranks) - 1)]->Crash(); }},
        {"a thaw", [&] { world_.Thaw(); }},
        {"the store fails",
         [&] {
           world_.SetHook([](Process&, Op, const std::string&) {
             return AlreadyRetried(absl::UnavailableError("I/O error"));
           });
         }},
        {"the store hangs",
         [&] {
           world_.SetHook(
               [this, until = world_.events() + 600](Process& process, Op, const std::string&) {
                 return Hang(process, until);
               });
         }},
        {"nothing", [] {}},
    };
    const auto& [name, strike] = hazards[dice_.Roll(0, std::ssize(hazards) - 1)];
    world_.Log("HAZARD: ", name);
    ++counts_[name];
    strike();
  }

  // Holds a rank's request, while the program keeps asking for its next save.
  absl::Status Hang(Process& process, int64_t until) {
    auto* rank = dynamic_cast<TierRank*>(&process);
    if (rank == nullptr) return absl::OkStatus();
    for (; world_.events() < until; rank->Hurry()) {
      Fiber::Await([this, next = world_.events() + 40] { return world_.events() > next; });
    }
    return absl::OkStatus();
  }

  void End(TierLaunch& launch) {
    world_.SetHook(nullptr);
    // The flushes of a frozen launch and its coordinator go on after a thaw.
    const bool freezes = launch.lingers && launch.ended == std::ssize(launch.ranks) &&
                         launch.newest != 0 &&
                         ledger_.LevelOf(launch.newest) != v1::LEVEL_UNSPECIFIED;
    world_.Log("launch ", launch.number, freezes ? " freezes" : " is killed");
    for (TierRank* rank : launch.ranks) freezes ? void(rank->frozen = true) : rank->Crash();
    if (freezes) {
      ++counts_["a launch freezes"];
      return world_.Replace(/*ranks_move=*/false);
    }
    if (dice_.OneIn(2)) world_.Restart(World::Records::kLost);
    while (dice_.OneIn(3)) {
      int& node = nodes_[dice_.Roll(0, 3)];
      world_.Log("node ", node, " is lost");
      ++counts_["a node is lost"];
      std::filesystem::remove_all(FolderOf(std::exchange(node, next_node_++)));
    }
  }

  World& world_;
  Dice& dice_ = world_.dice();
  std::map<std::string, int>& counts_;
  const TempFolder folders_;
  const uint64_t budget_bytes_ = dice_.OneIn(2) ? kTightBudgetBytes : 1 << 20;
  const int64_t durable_steps_ = dice_.Roll(1, 5);
  std::vector<int> nodes_ = {0, 1, 2, 3};
  int next_node_ = 4;
  int world_size_ = 0;
  int node_count_ = 0;
  std::deque<TierLaunch> launches_;
  TierLedger ledger_;
};

class TierSchedules : public testing::TestWithParam<SimulatedMaker> {};

TEST_P(TierSchedules, KeepEveryPromise) {
  std::map<std::string, int> counts;
  const uint64_t passed = ForEachSeed(100, [&](uint64_t seed) {
    World world(GetParam(), seed);
    try {
      TierStory(world, counts).Play();
    } catch (const std::exception& error) {
      throw std::runtime_error(absl::StrCat(world.log(), "BROKEN: ", error.what()));
    }
  });
  std::cout << passed << " schedules: " << absl::StrJoin(counts, ", ", absl::PairFormatter(" "))
            << "\n";
  if (passed < 100) return;
  for (const char* seen :
       {"resumes from the node", "resumes from peers", "fallbacks with a warning",
        "saves that were skipped", "saves that diverged", "a launch freezes", "a node is lost"}) {
    EXPECT_GT(counts[seen], 0) << seen;
  }
}

INSTANTIATE_TEST_SUITE_P(On, TierSchedules, testing::ValuesIn(SimulatedBackEnds()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace shardkeep
