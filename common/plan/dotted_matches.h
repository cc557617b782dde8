// Decides which saved leaf a target's leaf gets when their paths differ but their dotted names are
// equal, as those of {"a": {"b": 1}} and {"a.b": 1} are.
#ifndef SHARDKEEP_COMMON_PLAN_DOTTED_MATCHES_H_
#define SHARDKEEP_COMMON_PLAN_DOTTED_MATCHES_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"

namespace shardkeep {

// A dotted name matches the one saved leaf that has it. If several leaves have the name, it matches
// none of them, because a guess could load the wrong data.
class DottedMatches {
 public:
  // Records that the saved leaf `id` has this dotted name. A leaf that `is_taken` by a target's
  // leaf with the very same path is not given to a second one.
  void Add(std::string&& name, uint32_t id, bool is_taken = false) {
    const auto [known, is_new] = leaves_.try_emplace(std::move(name), id);
    if (is_taken || known->second != id) known->second = std::nullopt;
  }

  std::optional<uint32_t> Find(const std::string& name) const {
    const auto found = leaves_.find(name);
    return found == leaves_.end() ? std::nullopt : found->second;
  }

 private:
  absl::flat_hash_map<std::string, std::optional<uint32_t>> leaves_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_DOTTED_MATCHES_H_
