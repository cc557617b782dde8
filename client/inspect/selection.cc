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

KeySelector::KeySelector(std::vector<std::string> keys) : keys_(std::move(keys)) {
  for (const std::string& key : keys_) {
    has_matched_[key] = false;
    key_sizes_.insert(key.size());
    for (size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1)) {
      ancestors_.insert(key.substr(0, dot));
    }
  }
}

bool KeySelector::Selects(absl::string_view name) {
  bool selected = false;
  for (const size_t size : key_sizes_) {
    if (size > name.size()) break;
    const auto key = has_matched_.find(name.substr(0, size));
    if (key != has_matched_.end() && IsUnderKey(name, key->first)) selected = key->second = true;
  }
  return selected;
}

std::vector<std::string> KeySelector::Unmatched() const {
  std::vector<std::string> unmatched = keys_;
  std::erase_if(unmatched, [&](const std::string& key) { return has_matched_.at(key); });
  return unmatched;
}

std::vector<std::string> KeySelector::SubtreeNames() const {
  std::vector<std::string> names = keys_;
  for (std::string& name : names) {
    if (!name.empty() && name.back() != '.') name += '.';
  }
  return names;
}

absl::StatusOr<std::vector<bool>> SelectEntries(const Metadata& metadata,
                                                const std::vector<std::string>& prefixes) {
  KeySelector selector(prefixes);
  std::vector<bool> selected;
  selected.reserve(metadata.entries.size());
  for (const Entry& entry : metadata.entries) {
    selected.push_back(prefixes.empty() || selector.Selects(entry.name));
  }
  if (const std::vector<std::string> unmatched = selector.Unmatched(); !unmatched.empty()) {
    return Invalid("no key of the checkpoint is ", Quoted(unmatched[0]), " or under it");
  }
  return selected;
}

}  // namespace shardkeep
