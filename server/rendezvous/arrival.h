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
  // The request, without its encoded plan and tables. A malformed step has been replaced by a
  // failure.
  v1::StepRequest request;
  // The parsed local plan, or null if the request did not carry one.
  LocalPlanPtr plan;
  std::vector<TablePtr> tables;
  // The memory quota taken for the request and its RPC. The plan and the tables carry their own
  // charges.
  MemoryQuota::Charge charge = nullptr;
};

// Validates and parses `request`. Most problems become a failure step in the result, which fails
// the attempt. An error is returned only if the request cannot be assigned to any attempt, so that
// only its sender can be told.
absl::StatusOr<Arrival> ParseArrival(v1::StepRequest request, MemoryQuota& quota);

// Compares the fields of two tasks on which all ranks must agree. Returns nullopt if they agree.
// Otherwise describes the first differing field as `first` has it and as `other` has it.
std::optional<std::pair<std::string, std::string>> Disagreement(const v1::Task& first,
                                                                const v1::Task& other);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_ARRIVAL_H_
