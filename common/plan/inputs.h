// The local plans of all ranks, in the form that the save planner and the load planner take.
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

// A message that has been parsed and validated, with the fingerprint of its encoding.
template <typename Message>
struct Parsed {
  Message message;
  std::string fingerprint;
  size_t encoded_bytes = 0;
};
using TablePtr = std::shared_ptr<const Parsed<v1::Table>>;
using LocalPlanPtr = std::shared_ptr<const Parsed<LocalPlan>>;

struct PlanInputs {
  // The local plan of each rank, indexed by rank.
  std::vector<LocalPlanPtr> plans;
  // Every table that a plan refers to, keyed by the table's fingerprint.
  absl::flat_hash_map<std::string, TablePtr> tables;
};

// A callback that a planner calls with an estimate of the memory that it is about to allocate. If
// the callback returns an error, the planning ends with that error. Even small plans can need much
// memory, because one list of boxes may serve many layouts and may overlap many stored boxes.
using ChargeMemory = std::function<absl::Status(uint64_t bytes)>;
inline absl::Status ChargeNothing(uint64_t /*bytes*/) { return absl::OkStatus(); }

// These functions parse a table or a local plan, and validate everything that can be checked
// without the other message. They return InvalidArgument for a malformed message and
// ResourceExhausted if it exceeds a limit. `spend` is called once, before the parse.
absl::StatusOr<TablePtr> ParseTable(const std::string& bytes,
                                    const ChargeMemory& spend = ChargeNothing);
absl::StatusOr<LocalPlanPtr> ParseLocalPlan(const std::string& bytes,
                                            const ChargeMemory& spend = ChargeNothing);

// An index of the local plans by table: which ranks use each table. It points into the PlanInputs.
struct TableUsage {
  struct User {
    uint32_t rank;
    const LocalPlan::Part* part;
  };
  struct Table {
    const v1::Table* table;
    // The ranks that use the table, in ascending order.
    std::vector<User> users;
  };

  // The distinct tables, in order of first appearance.
  std::vector<Table> tables;
  // `tables_of_rank[rank][part]` is the index in `tables` of the table of that part of the rank's
  // plan.
  std::vector<std::vector<uint32_t>> tables_of_rank;
};

// Builds the index for `inputs`. Returns InvalidArgument if a part of a plan does not fit its
// table.
absl::StatusOr<TableUsage> IndexTables(const PlanInputs& inputs);

// Decodes and validates the boxes that one rank has for one slot of `table`. An error names the
// rank and one leaf of the slot.
absl::StatusOr<std::vector<Box>> SlotBoxes(const v1::Table& table, uint32_t slot,
                                           const TableUsage::User& user);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_INPUTS_H_
