// A simulated rank that runs the product's MemoryTier. Its node's folder is a real one.
#ifndef SHARDKEEP_TESTS_SIMULATION_TIER_RANK_H_
#define SHARDKEEP_TESTS_SIMULATION_TIER_RANK_H_

#include "client/tier/memory_tier.h"
#include "tests/simulation/world.h"

namespace shardkeep {

class TierRank : public Process, private MemoryTier::Host, private PeerNetwork {
 public:
  // `launch` has the ranks of the same launch, by rank.
  TierRank(World& world, ClientOptions options, const TierOptions& tier,
           const std::vector<TierRank*>& launch);
  ~TierRank() override;

  // These three must be called from one of the rank's fibers. Restore returns nothing for a new
  // run.
  absl::StatusOr<std::optional<LoadReport>> Restore(bool clean, State& target);
  absl::Status Save(int64_t step, const State& state, const FastSaveJob& job);
  absl::Status Close() { return tier_->Close(/*clear=*/true); }

  // Acts as a program that is waiting to make its next save.
  void Hurry() { tier_->Hurry(); }
  void Heartbeat();
  // Ends the process, and releases its lock on the node's folder.
  void Crash();

  const ClientOptions& options() const { return options_; }

  // The coordinator that the rank calls. Once that is dead, the rank calls the current one.
  SimulatedCoordinator* coordinator;
  // One in this many messages is lost, and one in this many transfers fails or has a wrong byte.
  int fault_period = 0;

 private:
  class Driver;

  std::unique_ptr<ExchangeDriver> Begin(uint64_t number, v1::Task task,
                                        std::function<bool()> is_unwanted) override;
  void OnFlushQueued() override;
  void Pause() override;
  absl::Time Now() override { return absl::FromUnixSeconds(world_.events()); }
  std::shared_ptr<void> Serve(const v1::ReadSharing& sharing, PeerServer::Serve serve) override;
  absl::StatusOr<absl::Duration> Fetch(const v1::ReadSharing& sharing, const v1::Peer& peer,
                                       const BlockRange& range, absl::Span<char> out) override;
  absl::Status BeforeRequest(Op op, const std::string& path) override;

  bool IsUnlucky() { return fault_period > 0 && world_.dice().OneIn(fault_period); }
  absl::Status Load(const std::string& path, CopyReads* copies, State& target, LoadReport& report);

  const ClientOptions options_;
  const std::vector<TierRank*>& launch_;
  const std::unique_ptr<Pipeline> pipeline_, flush_pipeline_;
  std::unique_ptr<MemoryTier> tier_;
  PlanCache cache_;
  uint64_t calls_ = 0;
  bool last_failed_for_all_ = false;
  bool is_flushing_ = false;
  std::vector<Driver*> drivers_;
  struct Server {
    std::string key;
    PeerServer::Serve serve;
  };
  std::weak_ptr<Server> server_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SIMULATION_TIER_RANK_H_
