// Which ranks made a save or a load fail.
#ifndef SHARDKEEP_FAILURE_H_
#define SHARDKEEP_FAILURE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace shardkeep {

struct Failure {
  // Ascending. Empty when the coordinator itself found the fault, such as boxes that overlap.
  std::vector<int> ranks;
  // "absent", "preparing", "staging", "planning", "writing", "reading" or "committing".
  std::string phase;
  absl::Status cause;
};

// The failures behind an error from a Client, the same on every rank. Empty if the coordinator
// gave no outcome.
std::vector<Failure> FailuresOf(const absl::Status& status);

struct KeyMismatch {
  // Wanted by a rank and not saved, and saved and wanted by no rank.
  std::vector<std::string> missing;
  std::vector<std::string> unused;
};

// The whole lists behind the error of a load whose keys or types do not match. Empty for any other
// error, and where a copy of the lists for each rank would take over 256 MiB in all.
std::optional<KeyMismatch> KeyMismatchOf(const absl::Status& status);

}  // namespace shardkeep

#endif  // SHARDKEEP_FAILURE_H_
