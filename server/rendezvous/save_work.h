// Plans, commits and cleans up one save.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_SAVE_WORK_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_SAVE_WORK_H_

#include <memory>

#include "server/rendezvous/save_draft.h"

namespace shardkeep {

std::unique_ptr<Work> MakeSaveWork(Services services, v1::AttemptId id, v1::Task task,
                                   std::shared_ptr<SavePlanCache> cache);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_SAVE_WORK_H_
