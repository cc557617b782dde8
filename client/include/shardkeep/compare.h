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
  // Compare only the names under these prefixes, which match as Selection::prefixes do. An empty
  // list means all names.
  std::vector<std::string> prefixes = {};
  // Take only the entries under this key from the first or the second checkpoint, and remove the
  // key from their names, as ExportOptions::prefix does. `prefixes` applies to the resulting names.
  std::string a_prefix = {};
  std::string b_prefix = {};
  // The threads and buffers for reading. Each of the two checkpoints gets this many.
  IoOptions io = {.threads = 8, .buffer_bytes = size_t{64} << 20};
};

// How the contents under one name differ. Numbers are compared exactly, even across dtypes. NaN
// equals NaN, and 0.0 equals -0.0. A value that is not a tensor counts as one element. For a
// per-rank entry, the figures cover all ranks' parts.
struct ContentComparison {
  uint64_t elements = 0;
  uint64_t differing_elements = 0;
  // How many of the differing elements are NaN or infinite in either checkpoint.
  uint64_t non_finite_elements = 0;
  // The largest absolute difference between two finite numbers. It is a long double so that it
  // holds the difference of two 64-bit integers exactly. Unset if the contents are not numbers,
  // such as text or `bits8`.
  std::optional<long double> max_finite_difference;
  // For a per-rank entry, `differing_ranks` lists the ranks whose parts differ or cannot be
  // compared, and `unmatched_ranks` lists the ranks that saved a part in only one of the
  // checkpoints. Both are in ascending order.
  std::vector<uint32_t> differing_ranks;
  std::vector<uint32_t> unmatched_ranks;
  // For a value that differs, a short rendering of the value in each checkpoint. For a per-rank
  // value, they are from the first rank on which it differs.
  std::string a_value;
  std::string b_value;

  bool equal() const {
    return differing_elements == 0 && differing_ranks.empty() && unmatched_ranks.empty();
  }
  // Returns the largest absolute difference over all elements. It is infinite if any differing
  // element is NaN or infinite in either checkpoint.
  std::optional<long double> max_abs_difference() const {
    if (non_finite_elements > 0) return std::numeric_limits<long double>::infinity();
    return max_finite_difference;
  }
};

struct ComparedName {
  std::string name;
  // The type that each checkpoint has under the name, such as "float32 [4, 6]", "value" or "value
  // per rank". Unset if that checkpoint lacks the name.
  std::optional<std::string> a_type;
  std::optional<std::string> b_type;
  // Set only if CompareOptions::contents is true and the two entries can be compared element by
  // element.
  std::optional<ContentComparison> contents;

  bool alike() const { return a_type == b_type && (!contents || contents->equal()); }
};

struct CompareReport {
  CheckpointInfo a;
  CheckpointInfo b;
  // Every name that either checkpoint has, sorted.
  std::vector<ComparedName> names;
  // The bytes read from both checkpoints together. Reads are rounded up to whole checksum blocks.
  uint64_t bytes_read = 0;
};

// Compares the checkpoints at `a` and `b`, each of which may be any path that ReadMetadata accepts.
// Differences are not errors: they are listed in the report. Tensors of any size pass through two
// buffers of 64 MiB, and values that are not tensors are read whole. The errors are those of Load,
// and InvalidArgument if a prefix matches nothing.
absl::StatusOr<CompareReport> Compare(absl::string_view a, absl::string_view b,
                                      const CompareOptions& options = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_COMPARE_H_
