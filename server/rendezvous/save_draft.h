// The part of a save that needs no storage: its plan, and the manifest that its reports add up to.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_SAVE_DRAFT_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_SAVE_DRAFT_H_

#include <deque>
#include <memory>

#include "absl/synchronization/mutex.h"
#include "common/format/file_map.h"
#include "common/lifecycle/reuse_base.h"
#include "server/rendezvous/work.h"

namespace shardkeep {

struct SavePlanEntry {
  // The key covers every rank's local plan and the options that affect planning.
  std::string key;
  NamedStructure metadata;
  FileMap file_map;
  FinishedPlans finished;
};

// Returns an entry that has no key and no finished plans.
absl::StatusOr<std::shared_ptr<SavePlanEntry>> MakePlanEntry(v1::Structure structure);

// Returns a key that covers every rank's local plan. It tells the states apart that a job saves in
// turn, such as a model and an optimizer.
std::string StateKeyOf(const PlanInputs& inputs);

// Holds the last save plan of one launch, and the checkpoints that its next saves may reuse.
// Thread-safe.
class SavePlanCache {
 public:
  struct Plan {
    std::shared_ptr<const SavePlanEntry> entry;
    bool was_cached = false;
  };

  // `steadiness` is ignored unless the task is incremental.
  absl::StatusOr<Plan> FindOrMakePlan(const v1::SaveTask& task, const std::string& state_key,
                                      const PlanInputs& inputs, const Steadiness& steadiness,
                                      const ChargeMemory& charge);
  void DropPlan() { Keep(nullptr); }

  std::shared_ptr<const ReuseBase> FindBase(const std::string& state_key, const std::string& path);
  void KeepBase(const std::string& state_key, std::shared_ptr<const ReuseBase> base);

 private:
  std::shared_ptr<const SavePlanEntry> Find(const std::string& key);
  void Keep(std::shared_ptr<const SavePlanEntry> entry);

  absl::Mutex mu_;
  // The newest comes first.
  std::deque<std::pair<std::string, std::shared_ptr<const ReuseBase>>> bases_ ABSL_GUARDED_BY(mu_);
  std::shared_ptr<const SavePlanEntry> entry_ ABSL_GUARDED_BY(mu_);
};

// Checks the reports against the plan, and returns their manifest. If the ranks have counted NaNs,
// the manifest lists them and calls itself clean, so the caller must judge it.
absl::StatusOr<v1::Manifest> DraftManifest(const SavePlanEntry& plan, const v1::AttemptId& id,
                                           absl::Time now, Reports& reports,
                                           std::vector<std::string>& warnings);

// Returns the outcome of a save that has succeeded.
v1::Outcome SuccessOf(const v1::Manifest& manifest, bool plan_cached,
                      const std::vector<std::string>& warnings);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_SAVE_DRAFT_H_
