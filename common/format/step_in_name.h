// Finds the training step in the name of a checkpoint's folder.
#ifndef SHARDKEEP_COMMON_FORMAT_STEP_IN_NAME_H_
#define SHARDKEEP_COMMON_FORMAT_STEP_IN_NAME_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Each of these functions looks at the last name in `path`, and ignores a number that needs more
// than 63 bits.

// Returns the number that ends the name, unless it is part of a date, a time of day, a fraction or
// a hash. A number that follows the word "step", "iter" or "iteration" is preferred, unless the
// last number clearly counts checkpoints, as in "iter2-checkpoint-100".
std::optional<int64_t> StepInName(absl::string_view path);

// Returns the number that follows the word "epoch", "ep" or "e".
std::optional<int64_t> EpochInName(absl::string_view path);

// Returns the number that ends the name, whatever it means.
std::optional<int64_t> TrailingNumber(absl::string_view path);

// If the step in the name has no label, returns the other numbers in the name. Steps can be
// compared only if those numbers are the same in all names of the run. For example, the result is
// "2 " for "epoch2-batch50", whose last number may start again in each epoch. The result includes
// the last number itself if that may be a date or a Unix time.
std::string NumbersBesideStep(absl::string_view path);

// Returns the series to which the name belongs, or nothing if the name has no number that can count
// the members of a series. Two names are in one series if they differ only in that number, in an
// epoch beside a labelled step, and in the version that Lightning adds to a name that is taken. So
// "epoch=1-step=100.ckpt" and "epoch=2-step=200-v1.ckpt" are in one series.
std::optional<std::string> SeriesOf(absl::string_view path);

// Returns the name without the "-v1" of "last-v1.ckpt".
std::string WithoutVersion(absl::string_view path);

// Replaces each number in the name by '#': "epoch2-step200" gives "epoch#-step#".
std::string NamePattern(absl::string_view path);

// Returns the step of the checkpoint in the folder `path`. If the first release guessed the step
// from the name, the step is guessed again by the current rules.
std::optional<int64_t> StepOf(const v1::Commit& commit, absl::string_view path);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_STEP_IN_NAME_H_
