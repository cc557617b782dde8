// Gathers the ranks' local plans, and fetches each table from one rank.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_PLAN_INTAKE_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_PLAN_INTAKE_H_

#include <memory>
#include <optional>

#include "server/rendezvous/arrival.h"

namespace shardkeep {

class PlanIntake {
 public:
  // `previous` holds the inputs of the launch's last save, or is null. The ranks need not send
  // again the plans and tables that it contains.
  PlanIntake(uint32_t world_size, std::shared_ptr<const PlanInputs> previous)
      : world_size_(world_size), previous_(std::move(previous)) {}

  // Takes one rank's Plan step. Returns what the rank still has to send, or nullopt if it has sent
  // everything. Safe to repeat.
  //   InvalidArgument:   the rank has sent two different plans.
  //   ResourceExhausted: the plans and tables together are too large.
  absl::StatusOr<std::optional<v1::StepReply::Need>> Offer(const Arrival& arrival);

  bool complete() const { return plans_.size() == world_size_ && asked_.empty(); }

  // Returns the gathered plans and tables. Requires complete().
  std::shared_ptr<const PlanInputs> Take() &&;

 private:
  LocalPlanPtr KnownPlan(uint32_t rank, const std::string& fingerprint) const;

  uint32_t world_size_;
  std::shared_ptr<const PlanInputs> previous_;
  // The plans, keyed by rank. It is a map so that memory grows with the ranks that have called, and
  // not with the world size that a request claims.
  absl::flat_hash_map<uint32_t, LocalPlanPtr> plans_;
  absl::flat_hash_map<std::string, TablePtr> tables_;
  // The tables that are missing, each with the rank that was asked for it.
  absl::flat_hash_map<std::string, uint32_t> asked_;
  size_t bytes_ = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_PLAN_INTAKE_H_
