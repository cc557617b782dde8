// Carries one Exchange to the coordinator and back.
#ifndef SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_DRIVER_H_
#define SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_DRIVER_H_

#include "absl/functional/function_ref.h"
#include "client/io/progress.h"
#include "client/protocol/exchange.h"

namespace shardkeep {

// Only one thread may use a driver at a time.
class ExchangeDriver {
 public:
  virtual ~ExchangeDriver() = default;

  virtual Exchange& exchange() = 0;
  virtual Progress& progress() = 0;

  virtual void SetPhase(v1::Phase phase) = 0;
  // Makes the next request a failure with `cause` in the current phase.
  virtual void Fail(const absl::Status& cause) = 0;

  // Sends the exchange's requests until the rank has something else to do, and returns what that
  // is. Never returns kSend or kPauseAndSend.
  virtual Exchange::Next Talk() = 0;
};

using MakePlan = absl::FunctionRef<absl::StatusOr<std::shared_ptr<const EncodedPlan>>()>;

// Takes an attempt to its end, and returns the status of its result. `carry_out` runs in `phase`
// for each finished plan, and must call Exchange::Report. An error of either function fails the
// attempt on all ranks.
absl::Status RunAttempt(ExchangeDriver& driver, MakePlan make_plan, v1::Phase phase,
                        absl::FunctionRef<absl::Status()> carry_out);

// Returns the local plan of a rank that gives `contribution`, or the one value `offer`.
std::shared_ptr<const EncodedPlan> EncodeContribution(v1::Contribution contribution);
std::shared_ptr<const EncodedPlan> EncodeOffer(const google::protobuf::MessageLite& offer);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PROTOCOL_EXCHANGE_DRIVER_H_
