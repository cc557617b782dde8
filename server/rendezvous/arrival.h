// Checks a rank's request and parses its plan, before any lock is taken.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_ARRIVAL_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_ARRIVAL_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/inputs.h"
#include "server/rendezvous/memory_quota.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

struct Arrival {
  // Without the encoded plan and tables. If its step was malformed, the step is now a failure.
  v1::StepRequest request;
  // Null unless the request carried one.
  LocalPlanPtr plan;
  std::vector<TablePtr> tables;
  // For the request and its call. The plan and the tables carry their own.
  MemoryQuota::Charge charge = nullptr;
};

// An error means that the request belongs to no attempt, so only its sender can be told.
absl::StatusOr<Arrival> ParseArrival(v1::StepRequest request, MemoryQuota& quota);

// How `other` differs from `first` in what all ranks must agree on: each side's view, in words.
std::optional<std::pair<std::string, std::string>> Disagreement(const v1::Task& first,
                                                                const v1::Task& other);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_ARRIVAL_H_
