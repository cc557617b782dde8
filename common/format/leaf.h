// The names and types of the state tree's leaves.
#ifndef SHARDKEEP_COMMON_FORMAT_LEAF_H_
#define SHARDKEEP_COMMON_FORMAT_LEAF_H_

#include <string>

#include "absl/status/status.h"
#include "shardkeep/box.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Fails if the leaf's path is empty, is malformed or exceeds a limit.
absl::Status CheckLeaf(const v1::Leaf& leaf);

// Fails for an unknown kind or dtype, for an invalid shape, and for a dtype or a shape on a leaf
// that is not a tensor.
absl::Status CheckLeafType(v1::LeafKind kind, absl::string_view dtype, const Dims& shape);

// Returns the size of one element, or 0 if the leaf is not a tensor. The type must have passed
// CheckLeafType.
int64_t LeafElementBytes(absl::string_view dtype);

// Returns a text such as "float32 [4, 8]", "a value" or "an empty mapping".
std::string DescribeType(v1::LeafKind kind, absl::string_view dtype, const Dims& shape);

// Returns the keys of the first `steps` steps of the path, or of all steps by default, joined by
// dots. Different paths can have the same flat key.
std::string FlatKey(const v1::Leaf& leaf, int steps = -1);

// Returns the entry's name in files and reports. The name is unique within the checkpoint.
std::string EntryName(const v1::Entry& entry);

// Returns a text that is equal for two steps only if their keys are equal. A position in a list or
// a tuple counts as an integer key.
std::string StepKey(const v1::PathStep& step);
// Returns a text that is equal for two paths only if all their steps have equal keys.
std::string PathKey(const v1::Leaf& leaf);

// Returns the integer key or the position of a step that has no name.
int64_t StepNumber(const v1::PathStep& step);
bool IsPosition(const v1::PathStep& step);
bool IsPerRank(const v1::Leaf& leaf);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_LEAF_H_
