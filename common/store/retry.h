// Second tries above the Storage, for what a network file system gets wrong for a moment.
#ifndef SHARDKEEP_COMMON_STORE_RETRY_H_
#define SHARDKEEP_COMMON_STORE_RETRY_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "common/store/blob_store.h"

namespace shardkeep {

// How long a save waits to see what another host has just made, since it would otherwise fail.
inline constexpr absl::Duration kSavePatience = absl::Seconds(4);

// How long a reader waits before it takes a file that was made at `made_at` for lost. A cache can
// only be wrong about what is recent, so this is zero for an older file.
absl::Duration ReadPatience(absl::Time made_at);

// For a `path` that ought to exist. Runs `look` until it no longer gives NotFound, for at most
// `patience`, and makes this host drop what it has cached of the path in between.
absl::Status LookPastCaches(BlobStore& blobs, const std::string& path, absl::Duration patience,
                            absl::FunctionRef<absl::Status()> look);

// Runs `write` again, a few times at most, while it fails in a way that may pass. A write or a sync
// that has failed may have lost any byte of its file, so `write` must start its files afresh.
absl::Status RepeatWrite(absl::FunctionRef<absl::Status()> write);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_RETRY_H_
