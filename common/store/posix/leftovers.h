// Finds what failed attempts and interrupted removals left in a checkpoint's folder.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_LEFTOVERS_H_
#define SHARDKEEP_COMMON_STORE_POSIX_LEFTOVERS_H_

#include <string>
#include <vector>

#include "common/store/posix/checkpoint_folder.h"

namespace shardkeep {

// A folder of shard files that the manifest does not name.
struct Leftover {
  std::string id;
  uint64_t bytes = 0;
  // Of the folder or of any file in it.
  absl::Time changed_at;
  // False if it may be a checkpoint that has only lost its manifest.
  bool is_garbage = false;
  // For a person.
  std::string reason;
};

// An error if the manifest is there and cannot be read, since it may name any of them.
absl::StatusOr<std::vector<Leftover>> FindLeftovers(Storage& storage,
                                                    const CheckpointFolder& folder);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_POSIX_LEFTOVERS_H_
