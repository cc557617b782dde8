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

// What a rank keeps from one save to the next, so that an unchanged plan need not be sent in either
// direction.
struct PlanCache {
  // The fingerprint of the local plan that the coordinator last planned with.
  std::string sent_fingerprint;
  std::string finished_fingerprint;
  std::shared_ptr<const std::string> finished_plan;
};

// Open, Offer, Report and Fail each set the next request. The caller sends request() to the
// coordinator and passes the reply to OnReply, which says what to do next.
class Exchange {
 public:
  enum class Next {
    kSend,
    kPauseAndSend,
    // Build the target from opened(), and then call Open, Offer or Fail.
    kBuildTarget,
    // Carry out finished_plan() under plan_id(), and then call Report or Fail.
    kCarryOut,
    // The attempt has ended; see result().
    kDone,
  };

  // For a save, `cache` must outlive the exchange. For any other task it is null.
  Exchange(v1::Caller caller, v1::Task task, std::string host, PlanCache* cache);

  void Open(v1::StepRequest::Open wanted = {});
  // Offers the rank's local plan. If the rank was given a checkpoint's tree, `opened_id` is the id
  // of that checkpoint.
  void Offer(std::shared_ptr<const EncodedPlan> plan, std::string opened_id = "");
  void Report(const std::vector<v1::ShardFile>& files, ReplicaHashes replicas = {},
              uint64_t moved_bytes = 0,
              std::optional<v1::NonFiniteReport> non_finite = std::nullopt,
              v1::ChangeReport changes = {});
  void Fail(const absl::Status& cause, v1::Phase phase);

  const v1::StepRequest& request() const { return request_; }
  Next OnReply(v1::StepReply reply);
  // Ends the exchange without an outcome from the coordinator. The result is Unknown if the rank's
  // report may have led to a success.
  void GiveUp(const absl::Status& cause);

  const v1::StepReply::Opened& opened() const { return opened_; }
  const std::string& plan_id() const { return plan_id_; }
  const std::string& finished_plan() const { return *finished_plan_; }
  const std::string& reuse_offer() const { return reuse_offer_; }
  bool ended() const { return result_.has_value(); }
  // Returns the outcome, and requires ended(). An error is already worded for the program's user.
  const absl::StatusOr<v1::Outcome>& result() const { return *result_; }

 private:
  void RequestPlan(bool with_plan, const v1::StepReply::Need& need);
  Next OnPlanned(v1::StepReply::Planned& planned);
  Next OnOutcome(v1::Outcome outcome);
  Next Unexpected();
  absl::Status Doubt(absl::string_view cause) const;

  v1::StepRequest request_;
  PlanCache* cache_;
  std::shared_ptr<const EncodedPlan> plan_;
  std::string opened_id_;
  v1::StepReply::Opened opened_;
  // The plan id of the finished plan that the rank holds, or empty if it holds none.
  std::string plan_id_;
  // The plan id of this rank's last report, for as long as that report may have led to a success
  // that the rank has not heard of. Empty otherwise.
  std::string reported_plan_id_;
  std::shared_ptr<const std::string> finished_plan_;
  std::string reuse_offer_;
  ReplicaHashes replicas_;
  absl::Status own_failure_;
  std::optional<absl::StatusOr<v1::Outcome>> result_;
};

// Returns `cause` as a failure of rank 0, with the payload that FailuresOf reads. It is for a job
// of one rank that has no coordinator.
absl::Status FailedAlone(absl::string_view subject, const absl::Status& cause);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_H_
