// The work of the memory tier that touches no checkpoint in the store: a fast save, its
// replication, and the survey before a resume.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_TIER_WORK_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_TIER_WORK_H_

#include <memory>

#include "common/base/status.h"
#include "common/tier/copy_map.h"
#include "server/rendezvous/save_draft.h"

namespace shardkeep {

// Holds the choice of a launch's last survey, for the load that follows. Thread-safe.
class SurveyCache {
 public:
  void Keep(std::shared_ptr<const CopyMap> copies) {
    const absl::MutexLock lock(&mu_);
    copies_.swap(copies);
  }
  std::shared_ptr<const CopyMap> Take() {
    const absl::MutexLock lock(&mu_);
    return std::move(copies_);
  }

 private:
  absl::Mutex mu_;
  std::shared_ptr<const CopyMap> copies_ ABSL_GUARDED_BY(mu_);
};

std::unique_ptr<Work> MakeFastSaveWork(Services services, v1::AttemptId id, v1::Task task,
                                       std::shared_ptr<SavePlanCache> cache);
// Takes a survey or a replication.
std::unique_ptr<Work> MakeTierWork(Services services, v1::AttemptId id, v1::Task task,
                                   std::shared_ptr<SurveyCache> surveys);

template <typename Offer>
absl::StatusOr<Offer> OfferOf(const PlanInputs& inputs, uint32_t rank) {
  const v1::Contribution& given = inputs.plans[rank]->message.contribution;
  Offer offer;
  if (given.values_size() == 1 && offer.ParseFromString(given.values(0))) return offer;
  return Invalid("the offer of rank ", rank, " is malformed");
}

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_TIER_WORK_H_
