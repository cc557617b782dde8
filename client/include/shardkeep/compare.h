// Compares two checkpoints, whatever their layouts and world sizes. This needs no coordinator.
#ifndef SHARDKEEP_COMPARE_H_
#define SHARDKEEP_COMPARE_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/io_options.h"
#include "shardkeep/metadata.h"

namespace shardkeep {

struct CompareOptions {
  // Also read the tensors and values of both checkpoints, and compare them.
  bool contents = false;
  // Compare only the names under these keys, as in Selection. None means all names.
  std::vector<std::string> prefixes = {};
  // Take only the entries under this key from the first or the second checkpoint, and take the key
  // off their names, as ExportOptions::prefix does. `prefixes` apply to the names that result.
  std::string a_prefix = {};
  std::string b_prefix = {};
  // For each of the two checkpoints.
  IoOptions io = {.threads = 8, .buffer_bytes = size_t{64} << 20};
};

// How the contents under one name differ. Numbers are compared exactly, even across dtypes. NaN
// equals NaN, and 0.0 equals -0.0. A value that is not a tensor counts as one element. For a
// per-rank entry, the figures cover all ranks' parts.
struct ContentComparison {
  uint64_t elements = 0;
  uint64_t differing_elements = 0;
  // Of the differing elements, those where either side is NaN or infinite.
  uint64_t non_finite_elements = 0;
  // The largest absolute difference between two finite numbers. A long double holds a difference of
  // 64-bit integers exactly. Unset for contents that are not numbers, such as text or `bits8`.
  std::optional<long double> max_finite_difference;
  // For a per-rank entry, ascending: the ranks whose parts differ or cannot be compared, and those
  // that saved a part in only one of the checkpoints.
  std::vector<uint32_t> differing_ranks;
  std::vector<uint32_t> unmatched_ranks;
  // For a value that differs: a short text for each side, from the first rank on which it differs.
  std::string a_value;
  std::string b_value;

  bool equal() const {
    return differing_elements == 0 && differing_ranks.empty() && unmatched_ranks.empty();
  }
  // Infinite if a NaN or an infinity stands against anything else.
  std::optional<long double> max_abs_difference() const {
    if (non_finite_elements > 0) return std::numeric_limits<long double>::infinity();
    return max_finite_difference;
  }
};

struct ComparedName {
  std::string name;
  // What each checkpoint has under the name, such as "float32 [4, 6]", "value" or "value per rank".
  // Unset if it has nothing.
  std::optional<std::string> a_type;
  std::optional<std::string> b_type;
  // Unset unless the contents were asked for and can be paired element by element.
  std::optional<ContentComparison> contents;

  bool alike() const { return a_type == b_type && (!contents || contents->equal()); }
};

struct CompareReport {
  CheckpointInfo a;
  CheckpointInfo b;
  // Every name that either checkpoint has, sorted.
  std::vector<ComparedName> names;
  // From both checkpoints together, in whole blocks.
  uint64_t bytes_read = 0;
};

// `a` and `b` are as ReadMetadata takes them. Tensors of any size pass through two buffers of
// 64 MiB, and values that are not tensors are read whole. The errors are those of Load, and
// InvalidArgument if a prefix matches nothing.
absl::StatusOr<CompareReport> Compare(absl::string_view a, absl::string_view b,
                                      const CompareOptions& options = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_COMPARE_H_
