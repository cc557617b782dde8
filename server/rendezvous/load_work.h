// Opens one version of a checkpoint and plans one load of it.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_LOAD_WORK_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_LOAD_WORK_H_

#include <memory>

#include "server/rendezvous/tier_work.h"

namespace shardkeep {

std::unique_ptr<Work> MakeLoadWork(Services services, v1::AttemptId id, v1::Task task,
                                   std::shared_ptr<SurveyCache> surveys);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_LOAD_WORK_H_
