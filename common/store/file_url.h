// Parses the file: URLs that CleanPath accepts.
#ifndef SHARDKEEP_COMMON_STORE_FILE_URL_H_
#define SHARDKEEP_COMMON_STORE_FILE_URL_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shardkeep {

// Returns true if `text` starts with "file:/". A name such as "file:1" is an ordinary relative
// path.
bool IsFileUrl(absl::string_view text);

// Returns the path in "file:/x", "file:///x", "file://localhost/x" or "file://./x". Returns
// InvalidArgument if the URL names another host or has no path.
//
// PyTorch reads "%20" in such a URL as three characters of a name, and pathlib writes it for a
// space. So the escapes are decoded only if the first name that has an escape does not exist as it
// is written, and does exist once decoded.
absl::StatusOr<std::string> PathInFileUrl(absl::string_view url);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_FILE_URL_H_
