#include "common/plan/local_plan.h"

namespace shardkeep {

LocalPlan::Part::Part(const v1::LocalPlan::Part& part) : table_(part.table()) {
  size_t total = 0;
  for (const v1::Boxes& boxes : part.slots()) total += boxes.offsets_size() + boxes.sizes_size();
  numbers_.reserve(total);
  slots_.reserve(part.slots_size());
  const auto append = [&](absl::Span<const int64_t> numbers) {
    numbers_.insert(numbers_.end(), numbers.begin(), numbers.end());
    return static_cast<uint32_t>(numbers_.size());
  };
  for (const v1::Boxes& boxes : part.slots()) {
    slots_.push_back({boxes.count(), append(boxes.offsets()), append(boxes.sizes())});
  }
}

LocalPlan::LocalPlan(v1::LocalPlan&& plan) : parts(plan.parts().begin(), plan.parts().end()) {
  if (plan.has_peer()) peer = plan.peer();
  if (!plan.has_contribution()) return;
  // Move the fields one by one, because moving a whole message out of a protobuf arena copies it.
  v1::Contribution& given = *plan.mutable_contribution();
  for (std::string& value : *given.mutable_values()) contribution.add_values(std::move(value));
  contribution.set_failure_code(given.failure_code());
  contribution.set_failure(std::move(*given.mutable_failure()));
}

}  // namespace shardkeep
