// Simulates coordinators, ranks, a network and a disk on one thread. The seed decides what happens
// next, down to the order of single operations on the store, so a seed replays a run exactly.
#ifndef SHARDKEEP_TESTS_SIMULATION_WORLD_H_
#define SHARDKEEP_TESTS_SIMULATION_WORLD_H_

#include <deque>

#include "tests/simulation/processes.h"
#include "tests/support/arrays.h"

namespace shardkeep {

class World {
 public:
  // If the hook returns an error, the operation fails with it. The hook may freeze the process or
  // call Soon.
  using Hook = std::function<absl::Status(Process&, Op, const std::string& path)>;
  enum class Records { kKept, kLost };

  explicit World(const SimulatedMaker& back_end, uint64_t seed);
  ~World();

  // Runs `story` in a new world, and then calls Recover. An exception is rethrown with the world's
  // log in front of its message.
  static void Play(const SimulatedMaker& back_end, uint64_t seed,
                   const std::function<void(World&)>& story);

  // Starts a launch whose ranks call the current coordinator. A later launch of a job supersedes
  // the earlier ones.
  void Launch(const std::string& job, int world_size, const std::vector<Order>& orders);
  // Runs a process that calls the coordinator by itself, until the world ends.
  void Adopt(std::unique_ptr<Process> process) { adopted_.push_back(std::move(process)); }
  void SetRetention(uint32_t keep_last);

  // Runs one event, chosen among all that can happen. Returns false if none can.
  bool Step();
  // Sends heartbeats, and lets a quarter of a lease pass.
  void Tick();
  // Calls Step, or Tick when no event can happen, until every rank has finished or is held up by a
  // freeze.
  void Settle();
  // Ends all faults, and checks the recovery: every acknowledged checkpoint loads, a new launch
  // saves and loads, and gc leaves no stray file.
  void Recover();

  // The following methods inject faults. None of them may be called from a fiber.
  void Restart(Records records);
  // Freezes the current coordinator and starts another. The ranks move to the new coordinator if
  // `ranks_move` is true, and otherwise stay with the frozen one.
  void Replace(bool ranks_move);
  void Thaw();
  // Does what `rm -rf` does to a checkpoint.
  void DeleteFolder(int step);
  void LoseMessage();
  // Kills every process, and starts a coordinator.
  void LosePower(Records records, const SimulatedBackEnd::Luck& luck);

  void SetHook(Hook hook) { hook_ = std::move(hook); }
  // Pauses the fiber before its operation, and runs `fault` before the next event. Only the hook
  // may call this.
  void Soon(std::function<void()> fault);
  // From now on, each change to the disk is followed by a check of what a power loss at that point
  // could leave.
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
  // Returns a log of every change, message, fault and result so far.
  const std::string& log() const { return log_; }

  // Counts the ranges that ranks have passed to each other.
  int peer_transfers = 0;

  // The processes call the following methods.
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
    // Null if the message is a reply.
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
  // On average, a fiber is paused before one operation in this many.
  const int64_t stride_;
  const std::unique_ptr<SimulatedBackEnd> medium_;
  Ledger ledger_{*medium_};
  std::deque<SimulatedCoordinator> coordinators_;
  std::deque<SimulatedRank> ranks_;
  std::vector<std::unique_ptr<Process>> adopted_;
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
