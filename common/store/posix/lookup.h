// Finds checkpoints in folders, and distinguishes a lost checkpoint from one that never existed.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_LOOKUP_H_
#define SHARDKEEP_COMMON_STORE_POSIX_LOOKUP_H_

#include <string>
#include <vector>

#include "common/store/checkpoint_store.h"
#include "common/store/posix/file_system.h"

namespace shardkeep::posix {

// Implements CheckpointStore::Open. A manifest counts as lost if the folder has shard files and no
// sign of an unfinished save or removal, which is what a copy that skips hidden files leaves.
absl::StatusOr<v1::Manifest> FindManifest(FileSystem& files, const std::string& folder);

// Implements CheckpointStore::List. Returns FailedPrecondition, and not NotFound, if `run` is
// missing because a symbolic link on the way to it leads nowhere.
absl::StatusOr<std::vector<RunEntry>> ListRunFolder(FileSystem& files, const std::string& run);

}  // namespace shardkeep::posix

#endif  // SHARDKEEP_COMMON_STORE_POSIX_LOOKUP_H_
