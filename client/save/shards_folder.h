// One rank's access to the shards folder of a save that the coordinator has begun.
#ifndef SHARDKEEP_CLIENT_SAVE_SHARDS_FOLDER_H_
#define SHARDKEEP_CLIENT_SAVE_SHARDS_FOLDER_H_

#include <string>
#include <vector>

#include "client/io/shard_writer.h"

namespace shardkeep {

// Returns FailedPrecondition if this host cannot see `folder`.
absl::Status AwaitFolder(BlobStore& blobs, const std::string& folder, const Progress& progress);

// Calls `write`, which must create and finish `files`. After an error that may pass, it removes the
// files and calls `write` again.
absl::Status WriteIntoFolder(BlobStore& blobs, const std::string& folder,
                             const std::vector<const v1::ShardFile*>& files,
                             absl::FunctionRef<absl::Status(CreateShardFile)> write);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_SAVE_SHARDS_FOLDER_H_
