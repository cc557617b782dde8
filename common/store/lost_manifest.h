// Distinguishes a checkpoint that has lost its manifest from one that never existed.
#ifndef SHARDKEEP_COMMON_STORE_LOST_MANIFEST_H_
#define SHARDKEEP_COMMON_STORE_LOST_MANIFEST_H_

#include <string>

#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Implements CheckpointStore::Open. A manifest counts as lost if the folder has shard files and no
// sign of an unfinished save or removal, which is what a copy that skips hidden files leaves.
absl::StatusOr<v1::Manifest> FindManifest(BlobStore& files, const std::string& folder);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_LOST_MANIFEST_H_
