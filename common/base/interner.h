// Numbers distinct keys in the order of their first appearance.
#ifndef SHARDKEEP_COMMON_BASE_INTERNER_H_
#define SHARDKEEP_COMMON_BASE_INTERNER_H_

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace shardkeep {

template <typename Key>
class Interner {
 public:
  struct Result {
    uint32_t id;
    bool is_new;
  };

  // NOLINTNEXTLINE(performance-unnecessary-value-param): the key is moved into the map.
  Result Intern(Key key) {
    auto [it, is_new] = ids_.try_emplace(std::move(key), static_cast<uint32_t>(ids_.size()));
    return {it->second, is_new};
  }

 private:
  absl::flat_hash_map<Key, uint32_t> ids_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_INTERNER_H_
