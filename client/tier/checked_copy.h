// Copies shard files from one place to another, and verifies every byte on the way.
#ifndef SHARDKEEP_CLIENT_TIER_CHECKED_COPY_H_
#define SHARDKEEP_CLIENT_TIER_CHECKED_COPY_H_

#include <functional>
#include <vector>

#include "client/io/shard_writer.h"
#include "common/lifecycle/checked_file.h"

namespace shardkeep {

struct CheckedCopy {
  const v1::ShardFile* record;
  std::unique_ptr<CheckedFile> from;
};

// Creates and finishes each new file. Returns DataLoss if a source is damaged.
absl::Status CopyCheckedFiles(Pipeline& pipeline, const std::vector<CheckedCopy>& files,
                              CreateShardFile create, Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_TIER_CHECKED_COPY_H_
