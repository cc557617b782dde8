#include "client/protocol/exchange_driver.h"

#include "client/io/pipeline.h"
#include "common/base/status.h"
#include "common/format/checksum.h"

namespace shardkeep {

absl::Status RunAttempt(ExchangeDriver& driver, MakePlan make_plan, v1::Phase phase,
                        absl::FunctionRef<absl::Status()> carry_out) {
  const absl::Status offered = Guarded([&] {
    SK_ASSIGN_OR_RETURN(std::shared_ptr<const EncodedPlan> plan, make_plan());
    driver.exchange().Offer(std::move(plan));
    return absl::OkStatus();
  });
  if (!offered.ok()) driver.Fail(offered);
  while (driver.Talk() == Exchange::Next::kCarryOut) {
    driver.SetPhase(phase);
    if (const absl::Status status = Guarded(carry_out); !status.ok()) driver.Fail(status);
  }
  return driver.exchange().result().status();
}

std::shared_ptr<const EncodedPlan> EncodeContribution(v1::Contribution contribution) {
  v1::LocalPlan plan;
  *plan.mutable_contribution() = std::move(contribution);
  const std::string bytes = plan.SerializeAsString();
  return std::make_shared<EncodedPlan>(EncodedPlan{bytes, Fingerprint(bytes)});
}

std::shared_ptr<const EncodedPlan> EncodeOffer(const google::protobuf::MessageLite& offer) {
  v1::Contribution contribution;
  contribution.add_values(offer.SerializeAsString());
  return EncodeContribution(std::move(contribution));
}

}  // namespace shardkeep
