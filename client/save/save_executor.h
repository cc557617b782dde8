// Carries out one rank's finished save plan.
#ifndef SHARDKEEP_CLIENT_SAVE_SAVE_EXECUTOR_H_
#define SHARDKEEP_CLIENT_SAVE_SAVE_EXECUTOR_H_

#include <string>
#include <vector>

#include "client/io/pipeline.h"
#include "client/state/flat_state.h"
#include "common/protocol/non_finite_report.h"
#include "common/protocol/replicas.h"
#include "common/store/blob_store.h"

namespace shardkeep {

struct Written {
  std::vector<v1::ShardFile> files;
  ReplicaHashes replicas;
  std::vector<NonFiniteEntry> non_finite;
};

// Writes and syncs the parts of `state` that `finished_plan` assigns to `rank`, for the checkpoint
// `id` in the folder `path`. Returns FailedPrecondition if this host cannot see the shards folder
// that the coordinator has made.
absl::StatusOr<Written> ExecuteSave(Pipeline& pipeline, BlobStore& blobs, const std::string& path,
                                    const std::string& id, uint32_t rank, const FlatState& state,
                                    const std::string& finished_plan, bool strict_replicas,
                                    Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_SAVE_SAVE_EXECUTOR_H_
