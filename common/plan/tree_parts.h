// A checkpoint's tree, cut into parts so that a loading rank need not be sent all of it.
//
// With pipeline stages, or with a key for each rank's data loader, the tree grows with the job
// while each rank's share does not. A part holds the entries that one set of ranks saved, and is
// packed once for all the ranks that ask for it. A rank starts with the parts that its rank number
// saved, and then asks by name for any other part that it needs.
#ifndef SHARDKEEP_COMMON_PLAN_TREE_PARTS_H_
#define SHARDKEEP_COMMON_PLAN_TREE_PARTS_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/plan/name_index.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// Immutable.
class TreeParts {
 public:
  // `tree` is the result of Checkpoint::Tree.
  explicit TreeParts(const v1::Manifest& tree);

  // Returns the Opened reply to `request`, with either the requested parts or the whole tree.
  std::shared_ptr<const v1::StepReply> Answer(const v1::StepRequest::Open& request,
                                              uint32_t rank) const;

 private:
  // Cuts `structure` into parts. Returns false if the parts' bookkeeping would take too much
  // memory.
  bool Cut(const v1::Structure& structure);
  // Returns the numbers of the parts that have entries under `name`. Returns nullopt if there are
  // so many that sending the whole tree is cheaper.
  std::optional<std::vector<uint32_t>> PartsUnder(absl::string_view name) const;

  std::shared_ptr<const v1::StepReply> whole_;
  // The members below are empty if the tree is only ever sent whole.
  std::string head_;
  std::vector<std::string> packed_parts_;
  std::vector<std::vector<uint32_t>> parts_of_rank_;
  // Maps the name of each entry to the number of the entry's part.
  std::optional<NameIndex> names_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_TREE_PARTS_H_
