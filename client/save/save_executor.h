// Carries out one rank's finished save plan.
#ifndef SHARDKEEP_CLIENT_SAVE_SAVE_EXECUTOR_H_
#define SHARDKEEP_CLIENT_SAVE_SAVE_EXECUTOR_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/io/pipeline.h"
#include "client/io/shard_writer.h"
#include "client/state/flat_state.h"
#include "common/protocol/non_finite_report.h"
#include "common/protocol/replicas.h"
#include "common/store/blob_store.h"

namespace shardkeep {

struct Written {
  std::vector<v1::ShardFile> files;
  ReplicaHashes replicas;
  std::vector<NonFiniteEntry> non_finite;
  v1::ChangeReport changes;
};

// What a rank keeps of its last saves, to tell which tensors change.
struct SaveMemory {
  // The keys are those of FileImage::key.
  using Signatures = absl::flat_hash_map<uint64_t, TensorSignature>;
  // A job may save two states in turn.
  Signatures last, before_last;
};

struct SaveJob {
  std::string path;
  // The id of the new checkpoint.
  std::string id;
  uint32_t rank = 0;
  const std::string& finished_plan;
  bool strict_replicas = false;
  // An encoded ReuseOffer, or an empty string.
  std::string reuse_offer = {};
  // Null unless the save is incremental.
  SaveMemory* memory = nullptr;
};

// Writes and syncs the parts of `state` that the finished plan assigns to the rank, or reuses them.
// Returns FailedPrecondition if this host cannot see the shards folder that the coordinator has
// made.
absl::StatusOr<Written> ExecuteSave(Pipeline& pipeline, BlobStore& blobs, const FlatState& state,
                                    const SaveJob& job, Progress& progress);

// Does the same, but leaves it to `store` to put the files somewhere, with WriteShardFiles.
using StoreFiles = absl::FunctionRef<absl::Status(const std::vector<SavedFile*>&)>;
absl::StatusOr<Written> ExecuteSave(Pipeline& pipeline, StoreFiles store, const FlatState& state,
                                    const SaveJob& job, Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_SAVE_SAVE_EXECUTOR_H_
