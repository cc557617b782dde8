// Parses the URLs of object stores that CleanPath accepts.
#ifndef SHARDKEEP_COMMON_STORE_OBJECT_URL_H_
#define SHARDKEEP_COMMON_STORE_OBJECT_URL_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shardkeep {

// Returns true if `text` starts as an s3: or gs: URL does, in any of the forms below.
bool IsObjectUrl(absl::string_view text);

// Returns "s3://bucket/key" or "gs://bucket/key", with no ".", doubled slash or trailing slash. The
// scheme may be in any case, or be "s3a" or "gcs". It may be followed by only one slash, as path
// libraries leave it. Percent signs are part of the key, as they are for the AWS CLI.
absl::StatusOr<std::string> CleanObjectUrl(absl::string_view url);

struct ObjectUrl {
  absl::string_view scheme;
  absl::string_view bucket;
  // Empty for the bucket itself.
  absl::string_view key;
};

// `url` must start with a result of CleanObjectUrl.
ObjectUrl SplitObjectUrl(absl::string_view url);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OBJECT_URL_H_
