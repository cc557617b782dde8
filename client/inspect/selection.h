// Picks a checkpoint's entries by key prefix.
#ifndef SHARDKEEP_CLIENT_INSPECT_SELECTION_H_
#define SHARDKEEP_CLIENT_INSPECT_SELECTION_H_

#include <string>
#include <vector>

#include "shardkeep/metadata.h"

namespace shardkeep {

// True if `name` is the key `prefix` or lies under it. Every name lies under an empty prefix.
bool IsUnderKey(absl::string_view name, absl::string_view prefix);

// For each entry, whether it is under one of `prefixes`, as Selection describes them.
// InvalidArgument if a prefix matches nothing.
absl::StatusOr<std::vector<bool>> SelectEntries(const Metadata& metadata,
                                                const std::vector<std::string>& prefixes);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_SELECTION_H_
