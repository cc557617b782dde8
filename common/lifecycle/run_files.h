// The small JSON files of a run: its retention, the way to its private coordinator, and the scores
// of its checkpoints.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_RUN_FILES_H_
#define SHARDKEEP_COMMON_LIFECYCLE_RUN_FILES_H_

#include <map>
#include <string>
#include <vector>

#include "common/store/blob_store.h"
#include "shardkeep/v1/run.pb.h"

namespace shardkeep {

inline bool HasRules(const v1::Retention& retention) {
  return retention.keep_last() > 0 || retention.keep_every() > 0 || retention.keep_best() > 0;
}

// InvalidArgument if only one of `keep_best` and `metric` is set.
absl::Status CheckRetention(const v1::Retention& retention);

// One with no rule if the run has none. A file that is not wholly understood is an error.
absl::StatusOr<v1::Retention> ReadRetention(BlobStore& blobs, const std::string& run);

// Atomic and durable, and safe to call from many processes at once. Makes `run` if need be.
// InvalidArgument if only one of `keep_best` and `metric` is set.
absl::Status WriteRetention(BlobStore& blobs, const std::string& run,
                            const v1::Retention& retention);

// Empty if the run has none.
absl::StatusOr<v1::Contacts> ReadContacts(BlobStore& blobs, const std::string& run);

// For the owner's eyes alone. Makes `run` if need be. With none, the file is removed.
absl::Status WriteContacts(BlobStore& blobs, const std::string& run, const v1::Contacts& contacts);

// Attaches a number to the checkpoint `id` in `folder`, in place of any with that name. Durable.
// NotFound if the folder no longer holds that checkpoint.
absl::Status WriteScore(BlobStore& blobs, const std::string& folder, const std::string& id,
                        const v1::Metric& score);

// Those of the checkpoint `id` that can be read. `listing` is that of `folder`.
std::map<std::string, double> ReadScores(BlobStore& blobs, const std::string& folder,
                                         const std::vector<FolderEntry>& listing,
                                         const std::string& id);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_RUN_FILES_H_
