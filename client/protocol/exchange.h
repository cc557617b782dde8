// A rank's side of one attempt, as a state machine with no threads, no clock and no I/O.
#ifndef SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_H_
#define SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/state/flat_state.h"
#include "common/protocol/replicas.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// What a rank keeps from one save to the next, so that an unchanged plan crosses the wire in
// neither direction.
struct PlanMemory {
  // The local plan that the coordinator last planned with.
  std::string sent_fingerprint;
  std::string finished_fingerprint;
  std::shared_ptr<const std::string> finished_plan;
};

// Open, Offer, Report and Fail each set the request. Send it, and give the answer to OnReply.
class Exchange {
 public:
  enum class Next {
    kSend,
    kPauseAndSend,
    // Use opened(), then Open, Offer or Fail.
    kBuildTarget,
    // Use plan_id() and finished_plan(), then Report or Fail.
    kCarryOut,
    // See result().
    kDone,
  };

  // `memory` is null unless it is a save. Otherwise it must outlive the exchange.
  Exchange(v1::Caller caller, v1::Task task, std::string host, PlanMemory* memory);

  void Open(v1::StepRequest::Open wanted = {});
  // `opened_id` is the id in the tree, if the rank was given one.
  void Offer(std::shared_ptr<const EncodedPlan> plan, std::string opened_id = "");
  void Report(const std::vector<v1::ShardFile>& files, ReplicaHashes replicas = {},
              uint64_t moved_bytes = 0,
              std::optional<v1::NonFiniteReport> non_finite = std::nullopt);
  void Fail(const absl::Status& cause, v1::Phase phase);

  const v1::StepRequest& request() const { return request_; }
  Next OnReply(v1::StepReply reply);
  // Ends it without an answer from the coordinator.
  void GiveUp(const absl::Status& cause);

  const v1::StepReply::Opened& opened() const { return opened_; }
  const std::string& plan_id() const { return plan_id_; }
  const std::string& finished_plan() const { return *finished_plan_; }
  bool ended() const { return result_.has_value(); }
  // Once it has ended. An error is ready to be returned to the caller.
  const absl::StatusOr<v1::Outcome>& result() const { return *result_; }

 private:
  void RequestPlan(bool with_plan, const v1::StepReply::Need& need);
  Next OnPlanned(v1::StepReply::Planned& planned);
  Next OnOutcome(v1::Outcome outcome);
  Next Unexpected();
  absl::Status Doubt(absl::string_view cause) const;

  v1::StepRequest request_;
  PlanMemory* memory_;
  std::shared_ptr<const EncodedPlan> plan_;
  std::string opened_id_;
  v1::StepReply::Opened opened_;
  // Empty unless the rank holds a finished plan.
  std::string plan_id_;
  // Set while a report of this rank's may have led to a success that it has not heard of.
  std::string reported_plan_id_;
  std::shared_ptr<const std::string> finished_plan_;
  ReplicaHashes replicas_;
  absl::Status own_failure_;
  std::optional<absl::StatusOr<v1::Outcome>> result_;
};

// The error that FailuresOf expects, for a job of one rank that needs no coordinator.
absl::Status FailedAlone(absl::string_view subject, const absl::Status& cause);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_H_
