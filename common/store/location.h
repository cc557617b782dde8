// Paths, as users write them and as the protocol carries them.
#ifndef SHARDKEEP_COMMON_STORE_LOCATION_H_
#define SHARDKEEP_COMMON_STORE_LOCATION_H_

#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

// Makes `path` absolute, with no ".", "..", doubled or trailing slash. Symbolic links stay, since
// other hosts may resolve them differently, unless a ".." depends on them.
// A file: URL gives its path. InvalidArgument for an empty path, another URL, or an unexpanded "~".
absl::StatusOr<std::string> CleanPath(absl::string_view path);

// True if CleanPath would return `path` unchanged.
bool IsCleanPath(absl::string_view path);

// The following take clean paths.
std::string JoinPath(absl::string_view folder, absl::string_view name);
std::string ParentPath(absl::string_view path);
absl::string_view BaseName(absl::string_view path);
// True if `path` is `folder` or lies under it.
bool IsWithin(absl::string_view path, absl::string_view folder);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_LOCATION_H_
