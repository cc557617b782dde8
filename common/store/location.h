// Converts paths from the form in which users write them to the clean form that the protocol
// carries.
#ifndef SHARDKEEP_COMMON_STORE_LOCATION_H_
#define SHARDKEEP_COMMON_STORE_LOCATION_H_

#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

// Returns `path` as an absolute path with no ".", "..", doubled slash or trailing slash. Symbolic
// links are not resolved unless a ".." depends on them, since other hosts may resolve them
// differently. A file: URL is replaced by its path, and the URL of an object store is cleaned as
// object_url.h says. Returns InvalidArgument for an empty path, any other URL, or an unexpanded
// "~".
absl::StatusOr<std::string> CleanPath(absl::string_view path);

// Returns true if CleanPath would return `path` unchanged.
bool IsCleanPath(absl::string_view path);
// Returns true if `name`, which has no slash, can be a part of a clean path.
bool IsFileName(absl::string_view name);

// The following functions require clean paths.
std::string JoinPath(absl::string_view folder, absl::string_view name);
// The parent of "/" or of a bucket is itself.
std::string ParentPath(absl::string_view path);
absl::string_view BaseName(absl::string_view path);
// Returns true if `path` is `folder` or lies under it.
bool IsWithin(absl::string_view path, absl::string_view folder);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_LOCATION_H_
