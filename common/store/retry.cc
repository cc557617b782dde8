#include "common/store/retry.h"

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// NFS caches a folder's attributes for up to a minute by default. The rest is a margin for hosts
// whose clocks differ.
constexpr absl::Duration kCacheLifetime = absl::Minutes(5);
constexpr absl::Duration kReadPatience = absl::Milliseconds(250);
// Each later pause is twice as long as the one before.
constexpr absl::Duration kFirstLookPause = absl::Milliseconds(15);
constexpr absl::Duration kLastWritePause = absl::Milliseconds(500);
constexpr absl::string_view kRetriedPayload = "shardkeep.retried";

}  // namespace

absl::Duration ReadPatience(absl::Time made_at) {
  return absl::Now() - made_at < kCacheLifetime ? kReadPatience : absl::ZeroDuration();
}

absl::Status LookPastCaches(BlobStore& blobs, const std::string& path, absl::Duration patience,
                            absl::FunctionRef<absl::Status()> look) {
  for (absl::Duration pause = kFirstLookPause;; patience -= std::exchange(pause, 2 * pause)) {
    absl::Status status = look();
    if (!absl::IsNotFound(status) || pause > patience || !blobs.traits().may_be_stale)
      return status;
    absl::SleepFor(pause);
    // Listing a folder makes an NFS client forget which names it found missing there.
    for (std::string above = path; above != "/";) {
      above = ParentPath(above);
      if (blobs.List(above).ok()) break;
    }
  }
}

absl::Status AlreadyRetried(absl::Status error) {
  error.SetPayload(kRetriedPayload, absl::Cord());
  return error;
}

absl::Status RepeatWrite(absl::FunctionRef<absl::Status()> write) {
  const auto may_pass = [](const absl::Status& status) {
    return absl::IsUnavailable(status) && !status.GetPayload(kRetriedPayload);
  };
  absl::Status status = write();
  if (may_pass(status) || absl::IsNotFound(status)) status = write();
  if (!may_pass(status)) return status;
  absl::SleepFor(kLastWritePause);
  return write();
}

}  // namespace shardkeep
