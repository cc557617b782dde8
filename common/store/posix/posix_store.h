// The back end for POSIX file systems, local or shared. checkpoint_folder.h describes its protocol.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_POSIX_STORE_H_
#define SHARDKEEP_COMMON_STORE_POSIX_POSIX_STORE_H_

#include <memory>
#include <string>
#include <vector>

#include "common/store/checkpoint_store.h"
#include "common/store/posix/file_system.h"

namespace shardkeep {

// Returns a store that may touch any path. `files` must outlive the store.
std::unique_ptr<CheckpointStore> OpenPosixStore(FileSystem& files);

// Returns a store that refuses every path outside `roots`, each of which must be an existing
// folder.
absl::StatusOr<std::unique_ptr<CheckpointStore>> OpenPosixStore(
    FileSystem& files, const std::vector<std::string>& roots);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_POSIX_POSIX_STORE_H_
