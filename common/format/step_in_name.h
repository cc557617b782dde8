// Which number in a folder's name is its step, if any is.
#ifndef SHARDKEEP_COMMON_FORMAT_STEP_IN_NAME_H_
#define SHARDKEEP_COMMON_FORMAT_STEP_IN_NAME_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Each of these looks at the last name in `path`, and takes no number that needs over 63 bits.

// The number that ends the name, unless it is a part of a date, a time of day, a fraction or a
// hash. A number that follows the word "step", "iter" or "iteration" takes its place, unless the
// last number stands apart, as in "iter2-checkpoint-100".
std::optional<int64_t> StepInName(absl::string_view path);

// The number that follows the word "epoch", "ep" or "e".
std::optional<int64_t> EpochInName(absl::string_view path);

// The digits that end the name, whatever they mean.
std::optional<int64_t> TrailingNumber(absl::string_view path);

// For a name whose step has no label: the numbers that must be the same in all names of a run, or
// else its step cannot be compared with theirs. That is "2 " for "epoch2-batch50", whose last
// number may start again. It includes the last number itself if that may be a date or a Unix time.
std::string NumbersBesideStep(absl::string_view path);

// "epoch#-step#" for "epoch2-step200".
std::string NamePattern(absl::string_view path);

// The step of the checkpoint in the folder `path`. A step that the first release guessed from the
// name is judged again.
std::optional<int64_t> StepOf(const v1::Commit& commit, absl::string_view path);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_STEP_IN_NAME_H_
