// The local plans of all ranks, as both planners take them.
#ifndef SHARDKEEP_COMMON_PLAN_INPUTS_H_
#define SHARDKEEP_COMMON_PLAN_INPUTS_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/plan/local_plan.h"
#include "shardkeep/box.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {

// A checked message with the fingerprint of its encoding.
template <typename Message>
struct Parsed {
  Message message;
  std::string fingerprint;
  size_t encoded_bytes = 0;
};
using TablePtr = std::shared_ptr<const Parsed<v1::Table>>;
using LocalPlanPtr = std::shared_ptr<const Parsed<LocalPlan>>;

struct PlanInputs {
  // By rank.
  std::vector<LocalPlanPtr> plans;
  // By fingerprint: every table that a plan names.
  absl::flat_hash_map<std::string, TablePtr> tables;
};

// Told roughly how much more memory a planner is about to take. An error ends the planning. Small
// plans can call for much: one list of boxes may serve many layouts, and meet many stored boxes.
using ChargeMemory = std::function<absl::Status(uint64_t bytes)>;
inline absl::Status ChargeNothing(uint64_t /*bytes*/) { return absl::OkStatus(); }

// Each checks all that can be checked without the other. `spend` is told once, before the parse.
absl::StatusOr<TablePtr> ParseTable(const std::string& bytes,
                                    const ChargeMemory& spend = ChargeNothing);
absl::StatusOr<LocalPlanPtr> ParseLocalPlan(const std::string& bytes,
                                            const ChargeMemory& spend = ChargeNothing);

// The same plans seen by table. It points into the PlanInputs.
struct TableUsage {
  struct User {
    uint32_t rank;
    const LocalPlan::Part* part;
  };
  struct Table {
    const v1::Table* table;
    // By ascending rank.
    std::vector<User> users;
  };

  // In order of first appearance.
  std::vector<Table> tables;
  // By rank, then by part: an index into `tables`.
  std::vector<std::vector<uint32_t>> tables_of_rank;
};

// InvalidArgument if a part does not fit its table.
absl::StatusOr<TableUsage> IndexTables(const PlanInputs& inputs);

// One user's boxes for one slot. An error names the rank and a leaf of the slot.
absl::StatusOr<std::vector<Box>> SlotBoxes(const v1::Table& table, uint32_t slot,
                                           const TableUsage::User& user);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_INPUTS_H_
