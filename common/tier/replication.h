// The replication planner: a pure function that gives each file of a fast save a second node,
// checks the nodes' budgets and decides what is flushed.
#ifndef SHARDKEEP_COMMON_TIER_REPLICATION_H_
#define SHARDKEEP_COMMON_TIER_REPLICATION_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/v1/tier.pb.h"

namespace shardkeep {

// No more flushes than this are queued, however large the budget is.
inline constexpr uint32_t kMaxOpenFlushes = 4;

struct Replication {
  // An encoded ReplicationPlan for each rank, and the bytes that the rank fetches.
  std::vector<std::string> plans;
  std::vector<uint64_t> bytes;
  // The status once the replication has succeeded.
  v1::TierStatus status;
};

// `offers` is indexed by rank, and `key` is the secret with which the ranks reach each other.
//   ResourceExhausted: a node's budget cannot hold two generations.
//   InvalidArgument:   two nodes use one folder.
absl::StatusOr<Replication> PlanReplication(const std::vector<v1::ReplicationOffer>& offers,
                                            const std::string& key);

// Returns the entry of `commit` in a TierStatus.
v1::TierStatus::Checkpoint DescribeForStatus(const v1::Commit& commit, v1::Level level);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_TIER_REPLICATION_H_
