// Picks the parts of a checkpoint that a user names by dotted keys, such as "model.layers.1".
#ifndef SHARDKEEP_CLIENT_INSPECT_SELECTION_H_
#define SHARDKEEP_CLIENT_INSPECT_SELECTION_H_

#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "shardkeep/metadata.h"

namespace shardkeep {

// Returns true if `name` is the key `prefix` or lies under it. The prefix may end with a dot. Every
// name lies under an empty prefix.
bool IsUnderKey(absl::string_view name, absl::string_view prefix);

// Applies IsUnderKey for many keys at once, and remembers which keys have selected something.
class KeySelector {
 public:
  explicit KeySelector(std::vector<std::string> keys);

  // Returns true if the dotted `name` lies under one of the keys.
  bool Selects(absl::string_view name);
  // Returns the keys for which Selects has found no name so far, in the order given.
  std::vector<std::string> Unmatched() const;

  // Returns the names of NameIndex under which all selected leaves lie.
  std::vector<std::string> SubtreeNames() const;
  // Returns the dotted names of the containers that may hold a key: "a" and "a.b" for "a.b.c".
  const absl::flat_hash_set<std::string>& ancestors() const { return ancestors_; }

 private:
  std::vector<std::string> keys_;
  absl::flat_hash_map<std::string, bool> has_matched_;
  std::set<size_t> key_sizes_;
  absl::flat_hash_set<std::string> ancestors_;
};

// Returns, for each entry, whether it is under one of `prefixes`. No prefixes select everything.
//   InvalidArgument: a prefix matches nothing.
absl::StatusOr<std::vector<bool>> SelectEntries(const Metadata& metadata,
                                                const std::vector<std::string>& prefixes);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_SELECTION_H_
