// Finds what interrupted writes have left in folders.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_LEFTOVERS_H_
#define SHARDKEEP_COMMON_STORE_POSIX_LEFTOVERS_H_

#include <string>
#include <vector>

#include "common/store/posix/checkpoint_folder.h"

namespace shardkeep::posix {

// Returns the temporary files that interrupted calls of Put have left among the `entries` of `run`.
std::vector<Leftover> FindDrafts(FileSystem& files, const std::string& run,
                                 const std::vector<FolderEntry>& entries);

}  // namespace shardkeep::posix

#endif  // SHARDKEEP_COMMON_STORE_POSIX_LEFTOVERS_H_
