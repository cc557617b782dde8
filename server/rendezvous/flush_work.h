// Commits a checkpoint of the memory tier, whose files the ranks copy to the store.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_FLUSH_WORK_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_FLUSH_WORK_H_

#include <memory>

#include "server/rendezvous/work.h"

namespace shardkeep {

std::unique_ptr<Work> MakeFlushWork(Services services, v1::AttemptId id, v1::Task task);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_FLUSH_WORK_H_
