// Which ranks made a save or a load fail.
#ifndef SHARDKEEP_FAILURE_H_
#define SHARDKEEP_FAILURE_H_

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

}  // namespace shardkeep

#endif  // SHARDKEEP_FAILURE_H_
