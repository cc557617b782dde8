// The coordinator in Prometheus's terms. docs/operations.md lists the metrics.
#ifndef SHARDKEEP_SERVER_STATUS_METRICS_H_
#define SHARDKEEP_SERVER_STATUS_METRICS_H_

#include <memory>
#include <string>

#include "shardkeep/v1/operator.pb.h"

namespace prometheus {
class Registry;
}

namespace shardkeep {

// Thread-safe. Only the label `training_job` holds users' text, and for kJobsLabelled jobs at most.
class Metrics {
 public:
  static constexpr int kJobsLabelled = 64;

  // Counted elsewhere, since the start.
  struct Totals {
    uint64_t pruned = 0;
    uint64_t prune_failures = 0;
    uint64_t refusals = 0;
  };

  Metrics();
  ~Metrics();

  // `attempt` has ended.
  void Count(const v1::AttemptSummary& attempt);

  // In the text exposition format.
  std::string Render(const v1::StatusReply& status, const Totals& totals) const;

 private:
  const std::unique_ptr<prometheus::Registry> counted_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_STATUS_METRICS_H_
