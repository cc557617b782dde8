// Finds the shardkeepd program and starts it as a child of this process.
#ifndef SHARDKEEP_CLIENT_COORDINATOR_PROGRAM_H_
#define SHARDKEEP_CLIENT_COORDINATOR_PROGRAM_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardkeep {

// Returns the folders in which to look for shardkeepd, in order: the bin/ that was installed with
// this library, the folder of the running program, and the absolute folders of PATH.
std::vector<std::string> CoordinatorProgramFolders();

// Returns the path of the first shardkeepd in `folders` that this user may run.
//   NotFound: there is none. The message lists the folders.
absl::StatusOr<std::string> FindCoordinatorProgram(const std::vector<std::string>& folders);

// Runs `command` with the given standard input and output, and returns its process id.
//
// The child inherits standard error and no other descriptor. It gets a session of its own, because
// the terminal's Ctrl-C is meant for the job, which may want to save. Of the SHARDKEEP_ variables
// it gets only SHARDKEEP_JOB_MEMORY, because the others describe a coordinator that a person runs.
absl::StatusOr<pid_t> SpawnCoordinatorProgram(std::vector<std::string> command, int input_fd,
                                              int output_fd);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_COORDINATOR_PROGRAM_H_
