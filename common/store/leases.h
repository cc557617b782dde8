// The files by which a reader keeps the retention from removing what it reads.
//
// A lease is an empty file whose name gives its terms, so that it needs no sync and no room on a
// full disk. It lasts for its duration from the time of the file. Its holder renews it by making
// another and then removing the first.
#ifndef SHARDKEEP_COMMON_STORE_LEASES_H_
#define SHARDKEEP_COMMON_STORE_LEASES_H_

#include <optional>
#include <string>
#include <vector>

#include "common/store/blob_store.h"

namespace shardkeep {

struct LeaseTerms {
  absl::Duration duration = absl::Minutes(1);
  // For a follower of a run: keep the newest `max_waiting` checkpoints committed after `after`.
  uint32_t max_waiting = 0;
  absl::Time after = absl::UnixEpoch();
};

// ".shardkeep-lease-<new id>-<milliseconds>-<max_waiting>-<after, in microseconds since 1970>"
std::string NewLeaseName(const LeaseTerms& terms);
std::optional<LeaseTerms> ParseLeaseName(absl::string_view name);

enum class ExpiredLeases { kLeave, kRemove };

// The leases in `listing`, which is that of `folder`, that are not known to have expired.
std::vector<LeaseTerms> LiveLeases(BlobStore& blobs, const std::string& folder,
                                   const std::vector<FolderEntry>& listing, ExpiredLeases expired);

// The live leases of those that follow `run`.
absl::StatusOr<std::vector<LeaseTerms>> FollowersOf(BlobStore& blobs, const std::string& run,
                                                    ExpiredLeases expired);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_LEASES_H_
