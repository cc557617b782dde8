// Finds the entries of a run in a folder.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_LOOKUP_H_
#define SHARDKEEP_COMMON_STORE_POSIX_LOOKUP_H_

#include <string>
#include <vector>

#include "common/store/checkpoint_store.h"
#include "common/store/posix/file_system.h"

namespace shardkeep::posix {

// Implements CheckpointStore::List. Returns FailedPrecondition, and not NotFound, if `run` is
// missing because a symbolic link on the way to it leads nowhere.
absl::StatusOr<std::vector<RunEntry>> ListRunFolder(FileSystem& files, const std::string& run);

}  // namespace shardkeep::posix

#endif  // SHARDKEEP_COMMON_STORE_POSIX_LOOKUP_H_
