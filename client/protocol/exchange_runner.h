// Runs an Exchange over a Link: retries while the coordinator is away, and sends heartbeats.
#ifndef SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_RUNNER_H_
#define SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_RUNNER_H_

#include <atomic>
#include <thread>

#include "absl/synchronization/notification.h"
#include "client/protocol/exchange_driver.h"
#include "client/protocol/link.h"

namespace shardkeep {

// It sends heartbeats from its construction to its destruction.
class ExchangeRunner final : public ExchangeDriver {
 public:
  ExchangeRunner(Link& link, Exchange exchange, absl::Duration heartbeat_interval,
                 absl::Duration coordinator_timeout, Interruption interruption);
  ~ExchangeRunner() override;

  Exchange& exchange() override { return exchange_; }
  Progress& progress() override { return progress_; }
  void SetPhase(v1::Phase phase) override;
  void Fail(const absl::Status& cause) override { exchange_.Fail(cause, phase_); }
  Exchange::Next Talk() override;

 private:
  // Returns true if the call was interrupted and the current request is no longer worth waiting
  // for.
  bool MustStop();
  void SendHeartbeats(const v1::Caller& caller, const std::string& host);

  Link& link_;
  Exchange exchange_;
  const absl::Duration heartbeat_interval_;
  const absl::Duration coordinator_timeout_;
  Progress progress_;
  std::atomic<v1::Phase> phase_ = v1::PHASE_PREPARING;
  // True if no heartbeat has been answered for `coordinator_timeout_`.
  std::atomic<bool> coordinator_lost_ = false;
  // The failure that a heartbeat's reply reported. It is written once, before `progress_.cancelled`
  // is set.
  v1::StepReply failure_;
  // The SteadyNow time at which an interrupted rank stops trying to report its failure.
  absl::Duration farewell_ends_ = absl::InfiniteDuration();
  absl::Notification ended_;
  std::thread heart_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_RUNNER_H_
