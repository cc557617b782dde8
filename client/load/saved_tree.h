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

// Starts the tag of a mapping that holds the pieces of a tensor subclass. See
// docs/reference/format.md.
inline constexpr const char* kSubclassTagPrefix = "tensor ";

// A SavedTree may hold only some parts of the tree (see common/plan/tree_parts.h), but it always
// answers as the whole tree would. A query that depends on a missing part fetches that part first,
// and fails only if the fetch fails. Names have the form that NameIndex describes. Only one thread
// at a time may use the tree.
class SavedTree {
 public:
  using Id = uint32_t;
  static constexpr Id kRoot = 0;

  struct Node {
    Id parent = kRoot;
    Key key = "";
    // Set if the node is a leaf. A per-rank node that this rank did not save has nothing under it.
    const Entry* leaf = nullptr;
    // The kind of container, if the node has children.
    PathStep::Container container = PathStep::Container::kMapping;
    std::string container_tag;
    bool per_rank = false;
    // True if this rank saved a leaf under the node.
    bool own = false;
  };

  // Asks the coordinator for the parts under a name.
  using Fetch = std::function<absl::StatusOr<v1::StepReply::Opened>(const std::string& name)>;

  SavedTree(Metadata whole, int rank);
  // `first` is the coordinator's answer to a request for the parts that `rank` saved.
  static absl::StatusOr<SavedTree> Open(const v1::StepReply::Opened& first, int rank, Fetch fetch);

  // NOLINTNEXTLINE(performance-noexcept-move-constructor): moving a member may allocate.
  SavedTree(SavedTree&&) = default;

  const CheckpointInfo& info() const { return info_; }
  // Gives access to the fetch function, so that a caller can wrap it.
  Fetch& fetch() { return fetch_; }
  // Returns the error of the fetch that made a query fail, or OK if none has failed.
  const absl::Status& fetch_error() const { return fetch_error_; }
  const Node& node(Id id) const { return nodes_.at(id); }

  // These methods return lists of nodes in the order of the saved tree.
  absl::StatusOr<std::optional<Id>> Child(Id id, const Key& key);
  absl::StatusOr<std::vector<Id>> Children(Id id);
  absl::StatusOr<bool> HasChildren(Id id);
  // Returns the children that this rank saved. If this rank saved no part of the node, as when a
  // pipeline stage has moved, returns the children that were saved by every rank that has a part of
  // the node.
  absl::StatusOr<std::vector<Id>> OwnChildren(Id id);
  // Returns the leaves under a name, and the per-rank nodes under it that only other ranks saved.
  absl::StatusOr<std::vector<Id>> Under(const std::string& name);
  // Returns the tensor or the value that DottedMatches chooses for a name. A tensor subclass counts
  // as one tensor.
  absl::StatusOr<std::optional<Id>> MatchDotted(const std::string& name);
  void Sort(std::vector<Id>& ids) const;

  // Returns true if a leaf under the node is a tensor with more than one element.
  absl::StatusOr<bool> IsLarge(Id id);
  // Returns true if other ranks saved the node, as well as or instead of this rank, and the
  // checkpoint has a single copy of it.
  absl::StatusOr<bool> IsShared(Id id);

 private:
  using Ranks = std::vector<std::pair<int, int>>;
  struct FullNode : Node {
    std::vector<Id> children;
    // The index, in the whole tree, of the first entry under the node. If this rank saved entries
    // under the node, only those count.
    uint32_t position = UINT32_MAX;
    bool large = false;
    bool under_mark = false;
    // For each entry that ends at this node, the ranks that saved it.
    std::vector<const std::vector<RankRange>*> holders;
  };
  struct SharedName {
    uint32_t entry_count;
    bool has_large;
  };

  absl::Status Add(const v1::StepReply::Opened& opened);
  // `position_steps` has the same meaning as in TreePart, and is empty for a whole tree.
  void AddEntries(Metadata metadata, absl::Span<const uint32_t> position_steps);
  void AddEntry(const Metadata& metadata, const Entry& entry, uint32_t position);

  std::string NameOf(Id id) const;
  const NameIndex& Names();
  // Returns the name to fetch in order to get all entries under `name`: either `name` or a name
  // above it. Returns nothing if all those entries are already here.
  std::optional<absl::string_view> NameToFetch(absl::string_view name);
  absl::Status Complete(const std::string& name);
  absl::Status Complete(Id id);
  Ranks RanksOf(Id id) const;

  CheckpointInfo info_;
  int rank_;
  std::deque<FullNode> nodes_{1};
  absl::flat_hash_map<std::pair<Id, std::variant<std::string, int64_t>>, Id> child_by_key_;
  // The parts that have been added. The nodes point into them.
  std::deque<Metadata> parts_;
  // Maps the index in the whole tree of each entry that has been added to that entry and to the
  // node at which it ends.
  absl::flat_hash_map<uint32_t, std::pair<const Entry*, Id>> entries_;
  // This index is built when it is first needed. Its values are the keys of `entries_`.
  std::optional<NameIndex> names_;

  bool whole_ = true;
  Fetch fetch_;
  absl::Status fetch_error_;
  absl::flat_hash_map<std::string, SharedName> shared_names_;
  absl::flat_hash_set<std::string> fetched_names_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_SAVED_TREE_H_
