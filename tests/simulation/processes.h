// The processes of the simulation. They run the product's own state machines, planners and data
// path, with fibers in place of threads and the World in place of a network.
#ifndef SHARDKEEP_TESTS_SIMULATION_PROCESSES_H_
#define SHARDKEEP_TESTS_SIMULATION_PROCESSES_H_

#include <list>

#include "client/io/pipeline.h"
#include "client/peer/shared_reads.h"
#include "client/protocol/exchange.h"
#include "client/save/save_executor.h"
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
  // Ends the process as kill -9 would. It must not be called from a fiber.
  void Kill();

  const std::string& name() const { return name_; }
  bool alive() const { return alive_; }
  bool running() const { return alive_ && !frozen; }
  std::list<Fiber>& fibers() { return fibers_; }
  Stores& stores() { return *stores_; }
  BlobStore& blobs() { return stores_->For(kSimulatedRun).blobs(); }

  bool frozen = false;

 protected:
  // Runs before each request to the store, and may fail the request.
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
  // The state that survives a restart that keeps the catalog.
  struct Records {
    int number;
    std::unique_ptr<Catalog> catalog;
    std::unique_ptr<History> history;
  };

  SimulatedCoordinator(World& world, std::string name, std::shared_ptr<Records> records);

  void Tick(absl::Duration time);
  // These two methods start their work in the background.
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

// A rank that drives an Exchange in place of ExchangeRunner, and retries when the World tells it
// to.
class SimulatedRank : public Process, private PeerNetwork {
 public:
  SimulatedRank(World& world, int launch, ClientOptions options, std::vector<Order> orders,
                SimulatedCoordinator& coordinator);

  // Begins the rank's next order, if it has one.
  void Next();
  // Drops the call that is waiting for a reply, if any, and sends it again.
  void Retry();
  void MoveTo(SimulatedCoordinator& other);
  void Receive(uint64_t call, const v1::StepReply& reply);
  void Heartbeat();
  // GiveUp acts as if the rank's coordinator_timeout had run out, and Interrupt as if the user had
  // pressed Ctrl-C.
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
  std::shared_ptr<void> Serve(const v1::ReadSharing& sharing, PeerServer::Serve serve) override;
  // One transfer in four fails, or has a wrong byte.
  absl::StatusOr<absl::Duration> Fetch(const v1::ReadSharing& sharing, const v1::Peer& peer,
                                       const BlockRange& range, absl::Span<char> out) override;

  const int launch_;
  const ClientOptions options_;
  const std::vector<Order> orders_;
  uint64_t attempts_ = 0;
  PlanCache cache_;
  std::unique_ptr<Pipeline> pipeline_;
  State state_;
  FlatState flat_;
  std::optional<Exchange> exchange_;
  std::optional<Progress> progress_;
  SaveMemory memory_;
  // The rank's port is its index among the world's ranks.
  v1::Peer peer_;
  struct Server {
    std::string key;
    PeerServer::Serve serve;
  };
  std::weak_ptr<Server> server_;
  std::optional<SharedReads> shared_;
  // The failure that a heartbeat has brought back, if any.
  std::optional<v1::StepReply> failure_;
  uint64_t calls_ = 0;
  bool waiting_ = false;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SIMULATION_PROCESSES_H_
