// Hashes the values and tensors that other ranks hold too.
#ifndef SHARDKEEP_CLIENT_SAVE_REPLICA_HASHER_H_
#define SHARDKEEP_CLIENT_SAVE_REPLICA_HASHER_H_

#include <optional>

#include "client/io/pipeline.h"
#include "client/state/flat_state.h"
#include "common/plan/binding.h"
#include "common/protocol/replicas.h"

namespace shardkeep {

// `bound` has the rows of each part of the state. If there is a `sample_seed`, which must be the
// same on all ranks, only 4 to 64 blocks of each large box are hashed: the first, the last, and
// others that the seed chooses.
absl::StatusOr<ReplicaHashes> HashReplicas(Pipeline& pipeline, const FlatState& state,
                                           const v1::SavePlan& plan,
                                           const std::vector<std::vector<BoundRow>>& bound,
                                           std::optional<uint64_t> sample_seed, Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_SAVE_REPLICA_HASHER_H_
