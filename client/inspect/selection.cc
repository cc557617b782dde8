#include "client/inspect/selection.h"

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {

bool IsUnderKey(absl::string_view name, absl::string_view prefix) {
  if (!absl::StartsWith(name, prefix)) return false;
  return prefix.empty() || prefix.back() == '.' || name.size() == prefix.size() ||
         name[prefix.size()] == '.';
}

absl::StatusOr<std::vector<bool>> SelectEntries(const Metadata& metadata,
                                                const std::vector<std::string>& prefixes) {
  std::vector<bool> selected(metadata.entries.size(), prefixes.empty());
  for (const std::string& prefix : prefixes) {
    bool matched = false;
    for (size_t i = 0; i < selected.size(); ++i) {
      if (IsUnderKey(metadata.entries[i].name, prefix)) selected[i] = matched = true;
    }
    if (!matched) return Invalid("no key of the checkpoint is ", Quoted(prefix), " or under it");
  }
  return selected;
}

}  // namespace shardkeep
