// The coordinator's Prometheus metrics. docs/reference/monitoring.md lists them.
#ifndef SHARDKEEP_SERVER_STATUS_METRICS_H_
#define SHARDKEEP_SERVER_STATUS_METRICS_H_

#include <memory>
#include <string>

#include "shardkeep/v1/operator.pb.h"

namespace prometheus {
class Registry;
}

namespace shardkeep {

// Thread-safe. Only the label `training_job` holds text that users chose, and it is used for at
// most kJobsLabelled jobs.
class Metrics {
 public:
  static constexpr int kJobsLabelled = 64;

  // Counters that other components keep, counted since the coordinator started.
  struct Totals {
    uint64_t pruned = 0;
    uint64_t prune_failures = 0;
    uint64_t refusals = 0;
  };

  Metrics();
  ~Metrics();

  // Adds an attempt that has ended to the counters and histograms.
  void Count(const v1::AttemptSummary& attempt);

  // Returns all metrics in Prometheus's text exposition format.
  std::string Render(const v1::StatusReply& status, const Totals& totals) const;

 private:
  const std::unique_ptr<prometheus::Registry> counted_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_STATUS_METRICS_H_
