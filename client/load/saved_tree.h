// A checkpoint's tree as one rank sees it, for a target that is built by looking things up.
#ifndef SHARDKEEP_CLIENT_LOAD_SAVED_TREE_H_
#define SHARDKEEP_CLIENT_LOAD_SAVED_TREE_H_

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/plan/name_index.h"
#include "shardkeep/metadata.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// Starts the tag of a mapping that holds the pieces of a tensor subclass. See docs/format.md.
inline constexpr const char* kSubclassTagPrefix = "tensor ";

// It may hold only some of the tree's parts (common/plan/tree_parts.h). Every answer is the one
// that the whole tree gives: a question that depends on a missing part fetches it first, and fails
// only if that fails. Names are as in NameIndex. For one thread at a time.
class SavedTree {
 public:
  using Id = uint32_t;
  static constexpr Id kRoot = 0;

  struct Node {
    Id parent = kRoot;
    Key key = "";
    // Set for a leaf. There is nothing under a per-rank mark that this rank did not save.
    const Entry* leaf = nullptr;
    // If it has children.
    PathStep::Container container = PathStep::Container::kMapping;
    std::string container_tag;
    bool per_rank = false;
    // This rank saved a leaf under it.
    bool own = false;
  };

  // Asks the coordinator for the parts under a name.
  using Fetch = std::function<absl::StatusOr<v1::StepReply::Opened>(const std::string& name)>;

  SavedTree(Metadata whole, int rank);
  // `first` answers a request for the parts of `rank`.
  static absl::StatusOr<SavedTree> Open(const v1::StepReply::Opened& first, int rank, Fetch fetch);

  SavedTree(SavedTree&&) = default;

  const CheckpointInfo& info() const { return info_; }
  // For a caller that must do something around each fetch.
  Fetch& fetch() { return fetch_; }
  // Why a question has failed, if one has.
  const absl::Status& fetch_error() const { return fetch_error_; }
  const Node& node(Id id) const { return nodes_.at(id); }

  // Lists of nodes are in the order of the saved tree.
  absl::StatusOr<std::optional<Id>> Child(Id id, const Key& key);
  absl::StatusOr<std::vector<Id>> Children(Id id);
  absl::StatusOr<bool> HasChildren(Id id);
  // Those that this rank saved. If it saved no part of the node, as when a pipeline stage has
  // moved, they are those that every rank with a part of the node saved.
  absl::StatusOr<std::vector<Id>> OwnChildren(Id id);
  // The leaves under a name, and the per-rank marks of other ranks.
  absl::StatusOr<std::vector<Id>> Under(const std::string& name);
  // Returns the tensor or the value that DottedMatches chooses for a name. A tensor subclass counts
  // as one tensor.
  absl::StatusOr<std::optional<Id>> MatchDotted(const std::string& name);
  void Sort(std::vector<Id>& ids) const;

  // True if a leaf under it is a tensor of several elements.
  absl::StatusOr<bool> IsLarge(Id id);
  // True if other ranks saved it too, or instead, and the checkpoint has one copy.
  absl::StatusOr<bool> IsShared(Id id);

 private:
  using Ranks = std::vector<std::pair<int, int>>;
  struct FullNode : Node {
    std::vector<Id> children;
    // The index in the whole tree of the first entry under it, of this rank's if it has any.
    uint32_t position = UINT32_MAX;
    bool large = false;
    bool under_mark = false;
    // The ranks that saved each entry that ends here.
    std::vector<const std::vector<RankRange>*> holders;
  };
  struct SharedName {
    uint32_t entry_count;
    bool has_large;
  };

  absl::Status Add(const v1::StepReply::Opened& opened);
  // `position_steps` is as in TreePart, or empty for a whole tree.
  void AddEntries(Metadata metadata, absl::Span<const uint32_t> position_steps);
  void AddEntry(const Metadata& metadata, const Entry& entry, uint32_t position);

  std::string NameOf(Id id) const;
  const NameIndex& Names();
  // The name, or one above it. Empty if all entries under the name are here.
  std::optional<absl::string_view> NameToFetch(absl::string_view name);
  absl::Status Complete(const std::string& name);
  absl::Status Complete(Id id);
  Ranks RanksOf(Id id) const;

  CheckpointInfo info_;
  int rank_;
  std::deque<FullNode> nodes_{1};
  absl::flat_hash_map<std::pair<Id, std::variant<std::string, int64_t>>, Id> child_by_key_;
  // What the nodes point into.
  std::deque<Metadata> parts_;
  // Each entry that has been added, with the node at which it ends, by its index in the whole tree.
  absl::flat_hash_map<uint32_t, std::pair<const Entry*, Id>> entries_;
  // Made when first needed. Its values are the keys of `entries_`.
  std::optional<NameIndex> names_;

  bool whole_ = true;
  Fetch fetch_;
  absl::Status fetch_error_;
  absl::flat_hash_map<std::string, SharedName> shared_names_;
  absl::flat_hash_set<std::string> fetched_names_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_SAVED_TREE_H_
