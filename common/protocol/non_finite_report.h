// How ranks tell the coordinator of NaNs and infinities. When training diverges every tensor has
// them on every rank, so a report takes two bits for each tensor, and only a few counts.
#ifndef SHARDKEEP_COMMON_PROTOCOL_NON_FINITE_REPORT_H_
#define SHARDKEEP_COMMON_PROTOCOL_NON_FINITE_REPORT_H_

#include <vector>

#include "common/format/file_map.h"
#include "common/format/non_finite.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// What one rank found in its boxes of one entry.
struct NonFiniteEntry {
  uint32_t group = 0;
  // The position of the entry among the entries of its group.
  uint32_t position = 0;
  NonFinite counts = {};
};

// Builds one rank's report. `found` may have several items for one entry, which are added up, and
// items whose counts are zero.
v1::NonFiniteReport ReportNonFinite(const std::vector<NonFiniteEntry>& found, uint32_t world_size);

// Merges the ranks' reports into `manifest.non_finite`. `map` must be the FileMap of the manifest's
// structure. Returns InvalidArgument if a report names an entry that the structure lacks.
absl::Status MergeNonFinite(const std::vector<v1::NonFiniteReport>& by_rank, const FileMap& map,
                            v1::Manifest& manifest);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PROTOCOL_NON_FINITE_REPORT_H_
