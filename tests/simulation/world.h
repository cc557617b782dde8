// Coordinators, ranks, a network and a disk on one thread. The seed decides what happens next, down
// to the order of single operations on the storage, so it replays a run exactly.
#ifndef SHARDKEEP_TESTS_SIMULATION_WORLD_H_
#define SHARDKEEP_TESTS_SIMULATION_WORLD_H_

#include <deque>

#include "tests/simulation/processes.h"
#include "tests/support/arrays.h"

namespace shardkeep {

class World {
 public:
  // An error is returned in place of the operation. It may freeze the process, or call Soon.
  using Hook = std::function<absl::Status(Process&, Op, const std::string& path)>;
  enum class Records { kKept, kLost };

  explicit World(const SimulatedMaker& back_end, uint64_t seed);
  ~World();

  // Runs `story` in a new world, then Recover. What it throws has the world's log in front.
  static void Play(const SimulatedMaker& back_end, uint64_t seed,
                   const std::function<void(World&)>& story);

  // Launches of one job supersede each other. Its ranks call the current coordinator.
  void Launch(const std::string& job, int world_size, const std::vector<Order>& orders);
  void SetRetention(uint32_t keep_last);

  // One event, chosen among all that can happen. False if none can.
  bool Step();
  // A quarter of a lease passes, with heartbeats.
  void Tick();
  // Steps, and ticks when there is nothing else, until every rank that is not frozen has finished.
  void Settle();
  // Ends all faults, and requires what follows them: what was acknowledged loads, a new launch
  // saves and loads, and gc leaves no stray file.
  void Recover();

  // The faults. None may be called from a fiber.
  void Restart(Records records);
  // Freezes the current coordinator and starts another. Its ranks move over, or stay with it.
  void Replace(bool ranks_move);
  void Thaw();
  void LoseMessage();
  // Kills every process, and starts a coordinator.
  void LosePower(Records records, const SimulatedBackEnd::Luck& luck);

  void SetHook(Hook hook) { hook_ = std::move(hook); }
  // For the hook: pauses the fiber before its operation, and runs `fault` before the next event.
  void Soon(std::function<void()> fault);
  // After each change to the disk from now on, checks what a power loss there could leave.
  void CheckEveryPowerLoss() { checks_power_ = true; }

  SimulatedCoordinator& current() { return coordinators_.back(); }
  std::deque<SimulatedCoordinator>& coordinators() { return coordinators_; }
  std::deque<SimulatedRank>& ranks() { return ranks_; }
  SimulatedBackEnd& medium() { return *medium_; }
  CheckpointStore& store() { return ledger_.store(); }
  Ledger& ledger() { return ledger_; }
  Dice& dice() { return dice_; }
  int64_t events() const { return events_; }
  int64_t power_losses_checked() const { return power_losses_checked_; }
  // Every change, message, fault and result so far.
  const std::string& log() const { return log_; }

  // For the processes.
  absl::Status Before(Process& process, Op op, const std::string& path);
  void Send(SimulatedRank& rank, uint64_t call, const v1::StepRequest& request);
  template <typename... Pieces>
  void Log(const Pieces&... pieces) {
    absl::StrAppend(&log_, pieces..., "\n");
  }

 private:
  struct Message {
    SimulatedRank* rank;
    uint64_t call;
    // Null for a reply.
    SimulatedCoordinator* to;
    v1::StepRequest request;
    v1::StepReply reply = {};
  };

  void Start(Records records);
  void Deliver(const Message& message);
  void Run(Process& process, std::list<Fiber>::iterator fiber);
  void OnChange(const SimulatedBackEnd::Change& change);
  void CheckPowerLosses();
  std::vector<Process*> Processes();

  Dice dice_;
  // A fiber is paused before one operation in this many.
  const int64_t stride_;
  const std::unique_ptr<SimulatedBackEnd> medium_;
  Ledger ledger_{*medium_};
  std::deque<SimulatedCoordinator> coordinators_;
  std::deque<SimulatedRank> ranks_;
  std::list<Message> network_;
  Hook hook_;
  std::function<void()> soon_;
  Process* running_ = nullptr;
  bool checks_power_ = false;
  int launches_ = 0;
  int64_t events_ = 0;
  int64_t power_losses_checked_ = 0;
  std::string log_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SIMULATION_WORLD_H_
