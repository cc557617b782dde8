// Hashes the values and small tensors that other ranks hold too.
#ifndef SHARDKEEP_CLIENT_SAVE_REPLICA_HASHER_H_
#define SHARDKEEP_CLIENT_SAVE_REPLICA_HASHER_H_

#include "client/io/pipeline.h"
#include "client/state/flat_state.h"
#include "common/plan/binding.h"
#include "common/protocol/replicas.h"

namespace shardkeep {

// `bound` has the rows of each part of the state.
absl::StatusOr<ReplicaHashes> HashReplicas(Pipeline& pipeline, const FlatState& state,
                                           const v1::SavePlan& plan,
                                           const std::vector<std::vector<BoundRow>>& bound,
                                           Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_SAVE_REPLICA_HASHER_H_
