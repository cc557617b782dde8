// Runs a MemoryTier for a real rank, with a thread for its flushes and TCP between the nodes.
#ifndef SHARDKEEP_CLIENT_TIER_TIER_RUNNER_H_
#define SHARDKEEP_CLIENT_TIER_TIER_RUNNER_H_

#include <thread>

#include "client/load/resume.h"
#include "client/peer/tcp_network.h"
#include "client/rank.h"
#include "client/tier/memory_tier.h"

namespace shardkeep {

// All ranks must make the same calls in the same order, as for the rank's other calls.
class TierRunner : private MemoryTier::Host, public std::enable_shared_from_this<TierRunner> {
 public:
  // `rank` must outlive the runner.
  static absl::StatusOr<std::shared_ptr<TierRunner>> Open(Rank& rank, TierOptions options);
  // Gives up the flushes that have not ended. The copies stay on the node.
  ~TierRunner() override;

  MemoryTier& tier() { return *tier_; }

  // Returns what makes Rank::AsyncSave a fast save.
  SaveDetour Detour(FastSaveJob job);

  // Does what ResumeRun does, but tries the nodes' copies first, for which it calls `load_copy`.
  // `ranks` are the collectives for the store's part of the resume.
  absl::StatusOr<std::optional<Resumed>> Restore(Collectives ranks, const ResumeOptions& options,
                                                 ResumeSteps steps,
                                                 decltype(CopySteps::load) load_copy);

 private:
  explicit TierRunner(Rank& rank) : rank_(rank) {}

  std::unique_ptr<ExchangeDriver> Begin(uint64_t number, v1::Task task,
                                        std::function<bool()> is_unwanted) override;
  void OnFlushQueued() override;
  void Pause() override;
  absl::Time Now() override;

  void FlushAll();

  Rank& rank_;
  std::unique_ptr<TcpNetwork> network_;
  std::unique_ptr<Pipeline> flush_pipeline_;
  std::unique_ptr<MemoryTier> tier_;
  absl::Mutex mu_;
  bool has_work_ ABSL_GUARDED_BY(mu_) = false;
  bool is_stopping_ ABSL_GUARDED_BY(mu_) = false;
  std::thread flusher_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_TIER_TIER_RUNNER_H_
