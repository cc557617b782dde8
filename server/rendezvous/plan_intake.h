// Gathers the ranks' local plans, and fetches each table from one rank.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_PLAN_INTAKE_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_PLAN_INTAKE_H_

#include <memory>
#include <optional>

#include "server/rendezvous/arrival.h"

namespace shardkeep {

class PlanIntake {
 public:
  // `previous` is the launch's last complete intake, or null. What it has need not be sent again.
  PlanIntake(uint32_t world_size, std::shared_ptr<const PlanInputs> previous)
      : world_size_(world_size), previous_(std::move(previous)) {}

  // Takes a Plan step. Returns what its rank has yet to send, if anything. Safe to repeat.
  absl::StatusOr<std::optional<v1::StepReply::Need>> Offer(const Arrival& arrival);

  bool complete() const { return plans_.size() == world_size_ && asked_.empty(); }

  // For a complete intake.
  std::shared_ptr<const PlanInputs> Take() &&;

 private:
  LocalPlanPtr KnownPlan(uint32_t rank, const std::string& fingerprint) const;

  uint32_t world_size_;
  std::shared_ptr<const PlanInputs> previous_;
  // A map, so that memory follows the ranks that have come and not the size that one claims.
  absl::flat_hash_map<uint32_t, LocalPlanPtr> plans_;
  absl::flat_hash_map<std::string, TablePtr> tables_;
  // The tables that are missing, each with the rank that was asked for it.
  absl::flat_hash_map<std::string, uint32_t> asked_;
  size_t bytes_ = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_PLAN_INTAKE_H_
