// What an attempt does between its rendezvous: the part that differs from one task to another.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_WORK_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_WORK_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/inputs.h"
#include "common/plan/tree_parts.h"
#include "server/base/clock.h"
#include "server/catalog/catalog.h"
#include "server/rendezvous/coordinator_runs.h"
#include "server/status/history.h"

namespace shardkeep {

// All outlive the coordinator.
struct Services {
  Clock& clock;
  Stores& stores;
  Catalog& catalog;
  CoordinatorRuns& runs;
  History& history;
};

struct Opened {
  // Set if the attempt had already ended.
  std::optional<v1::Outcome> outcome;
  // Set if the ranks hold finished plans that an earlier coordinator gave out, and that still hold.
  std::string resumed_plan_id;
  // Loads: the version being loaded, and its tree.
  std::string version;
  std::shared_ptr<const TreeParts> tree;
};

struct FinishedPlans {
  // By rank.
  std::vector<std::string> plans;
  // By rank; empty where ranks do not keep their plans.
  std::vector<std::string> fingerprints;
  // By rank: what it has to move. Empty where only the ranks know.
  std::vector<uint64_t> bytes;
};

struct Planned {
  std::string plan_id;
  std::shared_ptr<const FinishedPlans> plans;
  // Set instead if the plans show that ranks have failed.
  std::optional<v1::Outcome> failure;
};

// What all ranks have reported.
struct Reports {
  std::string plan_id;
  // Rank 0's view.
  v1::Task task;
  google::protobuf::RepeatedPtrField<v1::ShardFile> files;
  // By rank. Empty unless replicas differ.
  std::vector<v1::Replicas> differing_replicas;
  // By rank, if every rank has sent one.
  std::vector<v1::NonFiniteReport> non_finite;
};

// These calls block, and run on the executor. Open, Plan and Finish run in that order, one at a
// time; Discard may run beside any of them.
class Work {
 public:
  virtual ~Work() = default;

  // `record` is the catalog's, if it has one. `reported_plan_id` is set if the first rank to call
  // has already carried out a plan.
  virtual absl::StatusOr<Opened> Open(const std::optional<v1::AttemptRecord>& record,
                                      const std::string& reported_plan_id) = 0;

  virtual absl::StatusOr<Planned> Plan(const PlanInputs& inputs, const ChargeMemory& charge) = 0;

  // Records the success of a save or a load in the catalog. Unknown if it cannot tell whether it
  // succeeded.
  virtual absl::StatusOr<v1::Outcome> Finish(Reports reports) = 0;

  // Makes sure that `plan_id` will not be finished, and unless it has been, removes what it left.
  // Does nothing for an empty plan_id.
  virtual void Discard(const std::string& plan_id) = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_WORK_H_
