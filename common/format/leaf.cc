#include "common/format/leaf.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/geometry/box.h"
#include "shardkeep/dtype.h"

namespace shardkeep {

int64_t StepNumber(const v1::PathStep& step) {
  // Only one of these fields is set, and the others read as 0.
  return step.number() + step.list_index() + step.tuple_index();
}

absl::Status CheckLeaf(const v1::Leaf& leaf) {
  if (leaf.path().empty() || IsPosition(leaf.path(0))) {
    return Invalid("a path does not start with a key");
  }
  SK_RETURN_IF_ERROR(CheckLimit(leaf.path_size(), kMaxNesting, "levels of nesting"));
  size_t bytes = leaf.tag().size();
  for (const v1::PathStep& step : leaf.path()) {
    if (step.key_case() == v1::PathStep::KEY_NOT_SET) return Invalid("a path has an empty step");
    bytes += step.name().size() + step.container_tag().size();
  }
  return CheckLimit(bytes, kMaxKeyBytes, "bytes of keys and tags in one path");
}

absl::Status CheckLeafType(v1::LeafKind kind, absl::string_view dtype, const Dims& shape) {
  if (kind == v1::LEAF_KIND_TENSOR) {
    const std::optional<DType> known = DTypeFromName(dtype);
    if (!known) {
      return absl::UnimplementedError(absl::StrCat("the dtype ", Quoted(dtype.substr(0, 64)),
                                                   " is unknown to this version of Shardkeep"));
    }
    return CheckShape(shape, ElementBytes(*known));
  }
  if (kind != v1::LEAF_KIND_VALUE && kind != v1::LEAF_KIND_EMPTY_MAPPING) {
    return Invalid("a leaf is of no known kind");
  }
  if (!dtype.empty() || !shape.empty()) return Invalid("only a tensor has a dtype and a shape");
  return absl::OkStatus();
}

int64_t LeafElementBytes(absl::string_view dtype) {
  const std::optional<DType> known = DTypeFromName(dtype);
  return known ? ElementBytes(*known) : 0;
}

std::string DescribeType(v1::LeafKind kind, absl::string_view dtype, const Dims& shape) {
  if (kind == v1::LEAF_KIND_TENSOR) return absl::StrCat(dtype, " ", ToString(shape));
  return kind == v1::LEAF_KIND_VALUE ? "a value" : "an empty mapping";
}

std::string FlatKey(const v1::Leaf& leaf, int steps) {
  std::string key;
  for (int i = 0; i < (steps < 0 ? leaf.path_size() : steps); ++i) {
    const v1::PathStep& step = leaf.path(i);
    if (i > 0) key += '.';
    if (step.has_name()) {
      key += step.name();
    } else {
      absl::StrAppend(&key, StepNumber(step));
    }
  }
  return key;
}

std::string EntryName(const v1::Entry& entry) {
  return entry.escaped_name().empty() ? FlatKey(entry.leaf()) : entry.escaped_name();
}

std::string StepKey(const v1::PathStep& step) {
  if (step.has_name()) return absl::StrCat(step.name().size(), ":", step.name());
  return absl::StrCat(StepNumber(step), "#");
}

std::string PathKey(const v1::Leaf& leaf) {
  std::string key;
  for (const v1::PathStep& step : leaf.path()) key += StepKey(step);
  return key;
}

bool IsPosition(const v1::PathStep& step) {
  return step.has_list_index() || step.has_tuple_index();
}

bool IsPerRank(const v1::Leaf& leaf) {
  return std::any_of(leaf.path().begin(), leaf.path().end(),
                     [](const v1::PathStep& step) { return step.per_rank(); });
}

}  // namespace shardkeep
