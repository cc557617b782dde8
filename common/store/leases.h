// Leases: the files by which a reader keeps the retention rules from removing the checkpoints that
// it reads.
//
// A lease is an empty file whose name gives its terms, so that it needs no sync and no room on a
// full disk. It lasts for its duration from the file's modification time. Its holder renews it by
// creating a new file and then removing the old one.
#ifndef SHARDKEEP_COMMON_STORE_LEASES_H_
#define SHARDKEEP_COMMON_STORE_LEASES_H_

#include <optional>
#include <string>
#include <vector>

#include "common/store/blob_store.h"

namespace shardkeep {

struct LeaseTerms {
  absl::Duration duration = absl::Minutes(1);
  // A follower of a run uses these two fields to protect the newest `max_waiting` checkpoints that
  // were committed after `after`.
  uint32_t max_waiting = 0;
  absl::Time after = absl::UnixEpoch();
};

// Returns ".shardkeep-lease-<new id>-<milliseconds>-<max_waiting>-<after>", where `after` is in
// microseconds since 1970.
std::string NewLeaseName(const LeaseTerms& terms);
std::optional<LeaseTerms> ParseLeaseName(absl::string_view name);

enum class ExpiredLeases { kLeave, kRemove };

// Returns the terms of the leases in `folder` that are not known to have expired. `listing` must be
// the listing of `folder`.
std::vector<LeaseTerms> LiveLeases(BlobStore& blobs, const std::string& folder,
                                   const std::vector<FolderEntry>& listing, ExpiredLeases expired);

// Returns the terms of the live leases that the followers of `run` hold.
absl::StatusOr<std::vector<LeaseTerms>> FollowersOf(BlobStore& blobs, const std::string& run,
                                                    ExpiredLeases expired);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_LEASES_H_
