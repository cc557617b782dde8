// Explains to the user how the keys of a load's target differ from the keys of the checkpoint.
#ifndef SHARDKEEP_COMMON_PLAN_KEY_MISMATCH_H_
#define SHARDKEEP_COMMON_PLAN_KEY_MISMATCH_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace shardkeep {

// The name of the status payload in which an error from JudgeKeys carries a packed KeyMismatch.
inline constexpr absl::string_view kKeyMismatchPayload = "shardkeep.key_mismatch";

struct KeyFindings {
  // The keys that are wanted but were not saved, and the keys that were saved but are not wanted.
  std::vector<std::string> missing;
  std::vector<std::string> unused;
  // One line from DescribeMisfit for each key that was saved with a different type than is wanted.
  std::vector<std::string> misfits;
  // True if the checkpoint has at least one of the wanted tensors.
  bool found_tensor = false;
};

// Decides whether the load may go on. Returns InvalidArgument if a type differs or keys are
// missing. `allow_partial` permits missing keys, unless no tensor was found and the cause is a
// prefix such as "module.". However many keys there are, the message has only counts and a few
// examples.
absl::Status JudgeKeys(const KeyFindings& findings, bool allow_partial);

// Returns a warning for a partial load in which a prefix kept keys from matching, or which found
// none of the target's keys. Returns an empty string otherwise.
std::string PartialLoadWarning(const std::vector<std::string>& missing,
                               const std::vector<std::string>& unused, bool found_any);

// Returns a line such as "'w' was saved as float32 [2] but is wanted as float32 [3]". If the shapes
// differ, the line starts with "Size mismatch", as the error of torch.distributed.checkpoint does.
std::string DescribeMisfit(absl::string_view name, absl::string_view saved,
                           absl::string_view wanted, bool shapes_differ);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_KEY_MISMATCH_H_
