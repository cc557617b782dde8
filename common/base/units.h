// Reads the sizes and times that people write in flags and environment variables.
#ifndef SHARDKEEP_COMMON_BASE_UNITS_H_
#define SHARDKEEP_COMMON_BASE_UNITS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace shardkeep {

// Returns the bytes in a size such as "4096", "1.5GB", "2GiB" or "500 mb". A kB has 1,000 bytes and
// a KiB has 1,024. InvalidArgument, with a message that quotes `text`, for anything else.
absl::StatusOr<uint64_t> ParseSize(absl::string_view text);

// Returns a time such as "20s", "1.5m", "1h 30m" or "inf". A number with no unit counts seconds.
// InvalidArgument, with a message that quotes `text`, for a negative time or anything else.
absl::StatusOr<absl::Duration> ParseTimeSpan(absl::string_view text);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_UNITS_H_
