// The processes of the simulation: the product's own state machines, planners and data path, with
// fibers for threads and the World for a network.
#ifndef SHARDKEEP_TESTS_SIMULATION_PROCESSES_H_
#define SHARDKEEP_TESTS_SIMULATION_PROCESSES_H_

#include <list>

#include "client/io/pipeline.h"
#include "client/protocol/exchange.h"
#include "server/rendezvous/coordinator.h"
#include "shardkeep/client.h"
#include "tests/simulation/fiber.h"
#include "tests/simulation/ledger.h"
#include "tests/support/faulty_file_system.h"

namespace shardkeep {

class World;

class Process {
 public:
  Process(World& world, std::string name, BackEnd::Access access);
  Process(const Process&) = delete;
  virtual ~Process() = default;

  void Spawn(std::function<void()> body);
  // As kill -9. Not from a fiber.
  void Kill();

  const std::string& name() const { return name_; }
  bool alive() const { return alive_; }
  bool running() const { return alive_ && !frozen; }
  std::list<Fiber>& fibers() { return fibers_; }
  Stores& stores() { return *stores_; }
  BlobStore& blobs() { return stores_->For(kSimulatedRun).blobs(); }

  bool frozen = false;

 protected:
  // Runs before each request to the storage, and may fail it.
  virtual absl::Status BeforeRequest(Op op, const std::string& path);

  World& world_;

 private:
  const std::string name_;
  bool alive_ = true;
  const std::unique_ptr<Stores> stores_;
  std::list<Fiber> fibers_;
};

class SimulatedCoordinator : public Process, private Executor, private TickClock {
 public:
  // What outlives a restart with the catalog kept.
  struct Records {
    int number;
    std::unique_ptr<Catalog> catalog;
    std::unique_ptr<History> history;
  };

  SimulatedCoordinator(World& world, std::string name, std::shared_ptr<Records> records);

  void Tick(absl::Duration time);
  // These two run in the background.
  void CollectGarbage();
  void Pin(const Order& order);

  Coordinator& coordinator() { return coordinator_; }
  const std::shared_ptr<Records>& records() const { return records_; }

 private:
  void Post(std::function<void()> task) override { Spawn(std::move(task)); }
  bool RunFor(absl::Duration patience, std::function<void()> task) override;
  absl::Time WallTime() const override;

  const std::shared_ptr<Records> records_;
  CoordinatorRuns runs_;
  Coordinator coordinator_;
};

// In ExchangeRunner's place, it retries when the World tells it to.
class SimulatedRank : public Process {
 public:
  SimulatedRank(World& world, int launch, ClientOptions options, std::vector<Order> orders,
                SimulatedCoordinator& coordinator);

  // Begins its next order, if it has one.
  void Next();
  // Drops the call that is waiting, if any, and makes it again.
  void Retry();
  void MoveTo(SimulatedCoordinator& other);
  void Receive(uint64_t call, const v1::StepReply& reply);
  void Heartbeat();
  // As when its coordinator_timeout has run out, and as on Ctrl-C.
  void GiveUp();
  void Interrupt();

  bool finished() const { return !alive() || !exchange_; }

  SimulatedCoordinator* coordinator;

 private:
  const Order& order() const { return orders_[attempts_ - 1]; }
  absl::Status BeforeRequest(Op op, const std::string& path) override;
  void Send();
  void Follow(Exchange::Next next);
  absl::Status CarryOut();

  const int launch_;
  const ClientOptions options_;
  const std::vector<Order> orders_;
  uint64_t attempts_ = 0;
  PlanMemory memory_;
  std::unique_ptr<Pipeline> pipeline_;
  State state_;
  FlatState flat_;
  std::optional<Exchange> exchange_;
  std::optional<Progress> progress_;
  // What a heartbeat brought back.
  std::optional<v1::StepReply> failure_;
  uint64_t calls_ = 0;
  bool waiting_ = false;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SIMULATION_PROCESSES_H_
