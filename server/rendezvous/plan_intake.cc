#include "server/rendezvous/plan_intake.h"

#include "common/base/limits.h"
#include "common/base/status.h"

namespace shardkeep {

LocalPlanPtr PlanIntake::KnownPlan(uint32_t rank, const std::string& fingerprint) const {
  LocalPlanPtr plan;
  if (const auto offered = plans_.find(rank); offered != plans_.end()) {
    plan = offered->second;
  } else if (previous_ && rank < previous_->plans.size()) {
    plan = previous_->plans[rank];
  }
  return plan && plan->fingerprint == fingerprint ? plan : nullptr;
}

absl::StatusOr<std::optional<v1::StepReply::Need>> PlanIntake::Offer(const Arrival& arrival) {
  const uint32_t rank = arrival.request.caller().rank();
  const LocalPlanPtr plan =
      arrival.plan ? arrival.plan : KnownPlan(rank, arrival.request.plan().fingerprint());
  if (!plan) return v1::StepReply::Need();
  const auto [kept, is_new] = plans_.try_emplace(rank, plan);
  if (is_new) bytes_ += plan->encoded_bytes;
  if (kept->second->fingerprint != plan->fingerprint) {
    return Invalid("it sent two different plans for one attempt");
  }

  v1::StepReply::Need need;
  for (const LocalPlan::Part& part : plan->message.parts) {
    if (tables_.contains(part.table())) continue;
    TablePtr table;
    for (const TablePtr& sent : arrival.tables) {
      if (sent->fingerprint == part.table()) table = sent;
    }
    if (!table && previous_ && previous_->tables.contains(part.table())) {
      table = previous_->tables.at(part.table());
    }
    if (table) {
      bytes_ += table->encoded_bytes;
      tables_.emplace(part.table(), std::move(table));
      asked_.erase(part.table());
    } else if (asked_.try_emplace(part.table(), rank).first->second == rank) {
      need.add_tables(part.table());
    }
  }
  SK_RETURN_IF_ERROR(CheckLimit(bytes_, kMaxPlanBytes, "bytes of plans"));
  if (need.tables().empty()) return std::nullopt;
  return need;
}

std::shared_ptr<const PlanInputs> PlanIntake::Take() && {
  auto inputs = std::make_shared<PlanInputs>();
  inputs->plans.resize(world_size_);
  for (auto& [rank, plan] : plans_) inputs->plans[rank] = std::move(plan);
  inputs->tables = std::move(tables_);
  return inputs;
}

}  // namespace shardkeep
