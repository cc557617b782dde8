// Converts the public Retention to the protocol's message.
#ifndef SHARDKEEP_CLIENT_RETENTION_MESSAGE_H_
#define SHARDKEEP_CLIENT_RETENTION_MESSAGE_H_

#include "shardkeep/retention.h"
#include "shardkeep/v1/run.pb.h"

namespace shardkeep {

v1::Retention ToMessage(const Retention& retention);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_RETENTION_MESSAGE_H_
