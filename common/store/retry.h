// Retries of BlobStore calls, for the transient errors and stale caches of a network file system.
#ifndef SHARDKEEP_COMMON_STORE_RETRY_H_
#define SHARDKEEP_COMMON_STORE_RETRY_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "common/store/blob_store.h"

namespace shardkeep {

// How long a save waits for a file that another host has just created to become visible. The wait
// is long because the save fails without the file.
inline constexpr absl::Duration kSavePatience = absl::Seconds(4);

// Returns how long a reader waits before it concludes that a file created at `made_at` is lost. A
// cache can be wrong only about recent changes, so the result is zero for an older file.
absl::Duration ReadPatience(absl::Time made_at);

// Calls `look` until it no longer returns NotFound, for at most `patience`, and returns its last
// result. Between the calls, it makes this host drop what it has cached about `path`. Use it only
// for a path that ought to exist.
absl::Status LookPastCaches(BlobStore& blobs, const std::string& path, absl::Duration patience,
                            absl::FunctionRef<absl::Status()> look);

// Marks an error that a back end has retried itself, so that RepeatWrite does not.
absl::Status AlreadyRetried(absl::Status error);

// Calls `write`, and calls it again, at most twice, if it fails with an error that may be
// transient. A failed write or sync may have lost any byte of its file, so `write` must start its
// files afresh each time.
absl::Status RepeatWrite(absl::FunctionRef<absl::Status()> write);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_RETRY_H_
