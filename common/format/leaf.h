// The names and types of the state tree's leaves.
#ifndef SHARDKEEP_COMMON_FORMAT_LEAF_H_
#define SHARDKEEP_COMMON_FORMAT_LEAF_H_

#include <string>

#include "absl/status/status.h"
#include "shardkeep/box.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Refuses an empty or malformed path, and one past the limits.
absl::Status CheckLeaf(const v1::Leaf& leaf);

// Refuses an unknown kind or dtype, a bad shape, and a dtype or shape on anything but a tensor.
absl::Status CheckLeafType(v1::LeafKind kind, absl::string_view dtype, const Dims& shape);

// For a type that has passed that check. 0 for anything but a tensor.
int64_t LeafElementBytes(absl::string_view dtype);

// "float32 [4, 8]", "a value", "an empty mapping"
std::string DescribeType(v1::LeafKind kind, absl::string_view dtype, const Dims& shape);

// The keys of the first `steps` steps, or of all, joined by dots. Different paths can give one.
std::string FlatKey(const v1::Leaf& leaf, int steps = -1);

// The entry's name in files and reports. No other path of its checkpoint has it.
std::string EntryName(const v1::Entry& entry);

// Equal only for equal keys. A position in a list or a tuple counts as an integer key.
std::string StepKey(const v1::PathStep& step);
// Equal only for paths whose steps have equal keys.
std::string PathKey(const v1::Leaf& leaf);

// The integer key or the position of a step that has no name.
int64_t StepNumber(const v1::PathStep& step);
bool IsPosition(const v1::PathStep& step);
bool IsPerRank(const v1::Leaf& leaf);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_LEAF_H_
