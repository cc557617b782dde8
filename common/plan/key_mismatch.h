// What a person is told when the keys of a load's target are not those of the checkpoint.
#ifndef SHARDKEEP_COMMON_PLAN_KEY_MISMATCH_H_
#define SHARDKEEP_COMMON_PLAN_KEY_MISMATCH_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace shardkeep {

// An error of JudgeKeys has a packed KeyMismatch under this name.
inline constexpr absl::string_view kKeyMismatchPayload = "shardkeep.key_mismatch";

struct KeyFindings {
  // Wanted and not saved, and saved and not wanted.
  std::vector<std::string> missing;
  std::vector<std::string> unused;
  // For a key that is saved with another type, a line such as DescribeMisfit's.
  std::vector<std::string> misfits;
  // A wanted tensor was found.
  bool found_tensor = false;
};

// InvalidArgument if the load must not go on: a type differs, or keys are missing. `allow_partial`
// admits missing keys, unless no tensor is found and a prefix such as "module." is the cause.
// The message has counts and a few examples, however many keys there are.
absl::Status JudgeKeys(const KeyFindings& findings, bool allow_partial);

// For a partial load that has gone on: a warning if a prefix has kept keys from matching, or if it
// found nothing at all. Otherwise empty.
std::string PartialLoadWarning(const std::vector<std::string>& missing,
                               const std::vector<std::string>& unused, bool found_any);

// "'w' was saved as float32 [2] but is wanted as float32 [3]", with DCP's words for that mistake.
std::string DescribeMisfit(absl::string_view name, absl::string_view saved,
                           absl::string_view wanted, bool shapes_differ);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_KEY_MISMATCH_H_
