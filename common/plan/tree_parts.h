// A checkpoint's tree, cut so that a loading rank need not be sent all of it.
//
// With pipeline stages, or with a key for each rank's data loader, the tree grows with the job
// while each rank's share does not. A part holds the entries that one set of ranks saved, and is
// packed once for all who ask. A rank starts with the parts that its rank number saved, and asks by
// name for any that it then lacks.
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
  // `tree` is a Checkpoint's Tree.
  explicit TreeParts(const v1::Manifest& tree);

  // An Opened.
  std::shared_ptr<const v1::StepReply> Answer(const v1::StepRequest::Open& request,
                                              uint32_t rank) const;

 private:
  // False if the parts would take far more memory than the tree.
  bool Cut(const v1::Structure& structure);
  // Empty if they are so many that the whole tree is cheaper.
  std::optional<std::vector<uint32_t>> PartsUnder(absl::string_view name) const;

  std::shared_ptr<const v1::StepReply> whole_;
  // The rest is empty if the tree is only sent whole.
  std::string head_;
  std::vector<std::string> packed_parts_;
  std::vector<std::vector<uint32_t>> parts_of_rank_;
  // Its values are the entries' parts.
  std::optional<NameIndex> names_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_TREE_PARTS_H_
