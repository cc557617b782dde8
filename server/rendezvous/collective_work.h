// Passes small values between the ranks of one collective.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_COLLECTIVE_WORK_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_COLLECTIVE_WORK_H_

#include "server/rendezvous/work.h"

namespace shardkeep {

std::unique_ptr<Work> MakeCollectiveWork(Services services, v1::AttemptId id, v1::Task task);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_COLLECTIVE_WORK_H_
