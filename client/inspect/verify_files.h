// Reads every byte of a checkpoint's shard files, and checks it.
#ifndef SHARDKEEP_CLIENT_INSPECT_VERIFY_FILES_H_
#define SHARDKEEP_CLIENT_INSPECT_VERIFY_FILES_H_

#include <string>
#include <vector>

#include "client/io/pipeline.h"
#include "common/format/checkpoint.h"
#include "shardkeep/verify.h"

namespace shardkeep {

// Returns the first problem of each file that has one. The files are looked for in the checkpoint's
// folder() under `path`. An error means that the check was interrupted.
absl::StatusOr<std::vector<VerifyReport::Problem>> VerifyFiles(Pipeline& pipeline,
                                                               const std::string& path,
                                                               const Checkpoint& checkpoint,
                                                               const VerifyOptions& options);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_VERIFY_FILES_H_
