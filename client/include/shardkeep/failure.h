// Which ranks made a save or a load fail.
#ifndef SHARDKEEP_FAILURE_H_
#define SHARDKEEP_FAILURE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace shardkeep {

struct Failure {
  // The ranks that failed, in ascending order. Empty if the coordinator itself found the fault,
  // such as boxes that overlap.
  std::vector<int> ranks;
  // What the ranks were doing: "absent", "preparing", "staging", "planning", "writing", "reading"
  // or "committing".
  std::string phase;
  absl::Status cause;
};

// Returns the failures behind an error from a Client. They are the same on every rank. Returns an
// empty list if the error did not come with an outcome from the coordinator.
std::vector<Failure> FailuresOf(const absl::Status& status);

struct KeyMismatch {
  // `missing` lists the keys that a rank wants but that were not saved. `unused` lists the keys
  // that were saved but that no rank wants.
  std::vector<std::string> missing;
  std::vector<std::string> unused;
};

// Returns the complete lists of keys for the error of a load whose keys or types do not match.
// Returns nullopt for any other error, and if sending the lists to every rank would take over 256
// MiB in all.
std::optional<KeyMismatch> KeyMismatchOf(const absl::Status& status);

}  // namespace shardkeep

#endif  // SHARDKEEP_FAILURE_H_
