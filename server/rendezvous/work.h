// The work that an attempt does between the points at which its ranks meet. This is the part that
// differs between a save, a load and a collective.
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

// All of these must outlive the coordinator.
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
  // Set if the ranks hold finished plans that an earlier coordinator gave out and that are still
  // valid.
  std::string resumed_plan_id;
  // For a load, the id of the checkpoint that is being loaded, and its tree.
  std::string version;
  std::shared_ptr<const TreeParts> tree;
};

struct FinishedPlans {
  // The finished plan of each rank.
  std::vector<std::string> plans;
  // The fingerprint of each rank's plan. Empty for a task whose ranks do not keep their plans.
  std::vector<std::string> fingerprints;
  // The number of bytes that each rank has to move. Empty if only the ranks know that.
  std::vector<uint64_t> bytes;
};

struct Planned {
  std::string plan_id;
  std::shared_ptr<const FinishedPlans> plans;
  // Set instead of the other fields if the local plans show that ranks have failed.
  std::optional<v1::Outcome> failure;
  // For a save, an encoded ReuseOffer for each rank. Empty if there is nothing to reuse.
  std::vector<std::string> reuse_offers = {};
};

// What all ranks have reported.
struct Reports {
  std::string plan_id;
  // The task as rank 0 sent it.
  v1::Task task;
  google::protobuf::RepeatedPtrField<v1::ShardFile> files;
  // The report of each rank on its replicas. Empty unless replicas differ.
  std::vector<v1::Replicas> differing_replicas;
  // The report of each rank on its NaNs and infinities, if every rank has sent one.
  std::vector<v1::NonFiniteReport> non_finite;
  // The reports on changed tensors, from the ranks that have sent one.
  std::vector<v1::ChangeReport> changes;
};

// These calls block, and run on the executor. Open, Plan and Finish run in that order, one at a
// time. Discard may run concurrently with any of them.
class Work {
 public:
  virtual ~Work() = default;

  // `record` is the catalog's record of the attempt, if it has one. `reported_plan_id` is set if
  // the first rank to call has already carried out a plan.
  virtual absl::StatusOr<Opened> Open(const std::optional<v1::AttemptRecord>& record,
                                      const std::string& reported_plan_id) = 0;

  virtual absl::StatusOr<Planned> Plan(const PlanInputs& inputs, const ChargeMemory& charge) = 0;

  // Completes the attempt, and records the success of a save or a load in the catalog. Returns
  // Unknown if it cannot tell whether the attempt succeeded.
  virtual absl::StatusOr<v1::Outcome> Finish(Reports reports) = 0;

  // Ensures that the plan `plan_id` cannot be finished any more. Unless it has been finished
  // already, removes what it left behind. Does nothing if `plan_id` is empty.
  virtual void Discard(const std::string& plan_id) = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_WORK_H_
