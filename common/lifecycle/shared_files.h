// Guards the files that several checkpoints share, because those also share their damage.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_SHARED_FILES_H_
#define SHARDKEEP_COMMON_LIFECYCLE_SHARED_FILES_H_

#include <set>
#include <string>
#include <vector>

#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Returns the ids of the saves that wrote the checkpoint's files.
std::set<std::string> OriginsOf(const v1::Manifest& manifest);

struct Sharer {
  std::string path;
  v1::Manifest manifest;
};

// Returns the other checkpoints in the run that have files of a save whose files `manifest` has
// too. It leaves out those that it cannot read.
std::vector<Sharer> FindSharers(BlobStore& blobs, const std::string& folder,
                                const v1::Manifest& manifest);

// Reads one whole file of a checkpoint, and returns DataLoss if a checksum fails.
absl::Status CheckWholeFile(BlobStore& blobs, const std::string& folder, const std::string& id,
                            const v1::ShardFile& file);

// Call this before the checkpoints `leaving` are removed and those in `staying` are kept. If one
// that leaves is the last that does not depend on a reused or steady file of `relied_on`, this
// reads that file. It returns DataLoss if the file is damaged, and Aborted if this process is
// reading it already.
absl::Status CheckLastCopies(BlobStore& blobs, const Sharer& relied_on,
                             const std::vector<std::string>& leaving,
                             const std::vector<std::string>& staying);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_SHARED_FILES_H_
