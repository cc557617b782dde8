// Finds the leaves under a dotted name, whether the dots stand between keys or within one.
#ifndef SHARDKEEP_COMMON_PLAN_NAME_INDEX_H_
#define SHARDKEEP_COMMON_PLAN_NAME_INDEX_H_

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/types/span.h"

namespace shardkeep {

// A *name* here is the keys of a path, each followed by a dot. The root's name is empty. So a leaf
// lies under a name exactly if the leaf's own name starts with that name.
class NameIndex {
 public:
  struct Item {
    std::string name;
    uint32_t value;
  };

  explicit NameIndex(std::vector<Item> items) : items_(std::move(items)) {
    std::sort(items_.begin(), items_.end(),
              [](const Item& a, const Item& b) { return a.name < b.name; });
  }

  absl::Span<const Item> Under(absl::string_view name) const {
    const auto first = std::partition_point(items_.begin(), items_.end(),
                                            [&](const Item& item) { return item.name < name; });
    const auto end = std::partition_point(
        first, items_.end(), [&](const Item& item) { return absl::StartsWith(item.name, name); });
    return absl::MakeSpan(items_).subspan(first - items_.begin(), end - first);
  }

 private:
  std::vector<Item> items_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_NAME_INDEX_H_
