// Gives a save the files of an earlier checkpoint whose contents have not changed.
#ifndef SHARDKEEP_CLIENT_SAVE_FILE_REUSE_H_
#define SHARDKEEP_CLIENT_SAVE_FILE_REUSE_H_

#include <string>
#include <vector>

#include "client/io/shard_writer.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {

// Shares each offered file whose 128-bit hash equals that of the rank's memory into `folder`, and
// gives its record an origin. The records of `files` must have their samples. Any trouble with an
// offered file only means that it is not reused. Returns true if one has proved to be damaged.
absl::StatusOr<bool> ReuseFiles(Pipeline& pipeline, BlobStore& blobs, const v1::ReuseOffer& offer,
                                const std::string& folder, const std::vector<SavedFile*>& files,
                                Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_SAVE_FILE_REUSE_H_
