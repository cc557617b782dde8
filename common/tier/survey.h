// A pure function that chooses the checkpoint of the memory tier from which a job resumes, from
// what its nodes hold and what the store says.
#ifndef SHARDKEEP_COMMON_TIER_SURVEY_H_
#define SHARDKEEP_COMMON_TIER_SURVEY_H_

#include <memory>
#include <string>
#include <vector>

#include "common/tier/copy_map.h"

namespace shardkeep {

struct Survey {
  // An encoded SurveyPlan for each rank.
  std::vector<std::string> plans;
  // Null if the job must resume from the store.
  std::shared_ptr<const CopyMap> chosen;
};

// Chooses the newest checkpoint that is whole, that belongs to the run's history, and that is not
// older than the newest durable one. `offers` is indexed by rank.
Survey TakeSurvey(const std::vector<v1::SurveyOffer>& offers);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_TIER_SURVEY_H_
