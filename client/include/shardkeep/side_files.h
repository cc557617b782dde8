// Reads a checkpoint's side files: the small files, such as a framework's "trainer_state.json",
// that SaveOptions::side_files has committed with it. No coordinator is needed.
//
// The save also writes a copy of each side file directly in the checkpoint's folder, for programs
// that open it by name. Removing the checkpoint removes the copies that nobody has changed.
#ifndef SHARDKEEP_SIDE_FILES_H_
#define SHARDKEEP_SIDE_FILES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardkeep {

// Returns the contents of the side files as they were committed, by name. Besides ReadMetadata's
// errors, it returns DataLoss if they are damaged or missing.
absl::StatusOr<std::map<std::string, std::string>> ReadSideFiles(absl::string_view path);

// Makes the copies in the checkpoint's folder equal to the side files, as they may not be after a
// crash. Call it from one process. The contents of a copy that differs are first kept under its
// name with ".changed" added, and the result has those new names.
absl::StatusOr<std::vector<std::string>> RestoreSideFiles(absl::string_view path);

}  // namespace shardkeep

#endif  // SHARDKEEP_SIDE_FILES_H_
