// Reads and writes the small JSON files of a run: its retention rules, the contact details of its
// private coordinators, its start record, and the scores of its checkpoints.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_RUN_FILES_H_
#define SHARDKEEP_COMMON_LIFECYCLE_RUN_FILES_H_

#include <map>
#include <string>
#include <vector>

#include "common/store/blob_store.h"
#include "shardkeep/v1/run.pb.h"
#include "shardkeep/v1/tier.pb.h"

namespace shardkeep {

inline bool HasRules(const v1::Retention& retention) {
  return retention.keep_last() > 0 || retention.keep_every() > 0 || retention.keep_best() > 0;
}

// Returns InvalidArgument if only one of `keep_best` and `metric` is set, or if the metric's name
// is invalid.
absl::Status CheckRetention(const v1::Retention& retention);

// Returns the run's retention rules, which are empty if the run has no retention file. A file that
// is not completely understood is an error.
absl::StatusOr<v1::Retention> ReadRetention(BlobStore& blobs, const std::string& run);

// Replaces the run's retention rules atomically and durably. Many processes may call it at once.
// Creates `run` if it does not exist. Returns InvalidArgument if CheckRetention refuses the rules
// or if `run` is a checkpoint.
absl::Status WriteRetention(BlobStore& blobs, const std::string& run,
                            const v1::Retention& retention);

// Returns the run's contacts, which are empty if the run has no contact file.
absl::StatusOr<v1::Contacts> ReadContacts(BlobStore& blobs, const std::string& run);

// Writes the contact file so that only its owner can read it, and creates `run` if it does not
// exist. If `contacts` is empty, removes the file.
absl::Status WriteContacts(BlobStore& blobs, const std::string& run, const v1::Contacts& contacts);

// Returns the run's start record, which is empty if no job has used the memory tier for the run.
absl::StatusOr<v1::StartRecord> ReadStartRecord(BlobStore& blobs, const std::string& run);

// Replaces the start record atomically and durably, and creates `run` if it does not exist.
absl::Status WriteStartRecord(BlobStore& blobs, const std::string& run,
                              const v1::StartRecord& record);

// Durably attaches a score to the checkpoint `id` in `folder`, replacing any score with the same
// name. Returns NotFound if the folder no longer holds that checkpoint.
absl::Status WriteScore(BlobStore& blobs, const std::string& folder, const std::string& id,
                        const v1::Metric& score);

// Returns the scores of the checkpoint `id`, without those that are malformed. `listing` must be
// the listing of `folder`.
absl::StatusOr<std::map<std::string, double>> ReadScores(BlobStore& blobs,
                                                         const std::string& folder,
                                                         const std::vector<FolderEntry>& listing,
                                                         const std::string& id);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_RUN_FILES_H_
