// Finds the shard files that failed saves and interrupted removals have left.
#ifndef SHARDKEEP_COMMON_STORE_UNUSED_SHARDS_H_
#define SHARDKEEP_COMMON_STORE_UNUSED_SHARDS_H_

#include <string>
#include <vector>

#include "common/store/checkpoint_store.h"

namespace shardkeep {

// Implements CheckpointStore::FindLeftovers.
absl::StatusOr<std::vector<Leftover>> FindUnusedShards(CheckpointStore& store,
                                                       const std::string& path);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_UNUSED_SHARDS_H_
