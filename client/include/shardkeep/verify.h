// Checks every stored byte of a checkpoint.
#ifndef SHARDKEEP_VERIFY_H_
#define SHARDKEEP_VERIFY_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/io_options.h"
#include "shardkeep/metadata.h"

namespace shardkeep {

struct VerifyOptions {
  // An optional progress callback. It is called from the I/O threads, but by only one thread at a
  // time.
  std::function<void(uint64_t done_bytes, uint64_t total_bytes)> on_progress = nullptr;
  IoOptions io = {};
};

struct VerifyReport {
  struct Problem {
    std::string file;
    // DataLoss if the file is damaged or missing. Any other code means that the file could not be
    // read.
    absl::Status status;
    // The other checkpoints of the run that share the file, and so its damage.
    std::vector<CheckpointInfo> also_in = {};
  };

  // If `checkpoint.plain` is true, the files have no checksums, so only their headers and sizes
  // have been checked.
  CheckpointInfo checkpoint;
  uint64_t file_count = 0;
  uint64_t total_bytes = 0;
  // The first problem of each file that has one.
  std::vector<Problem> problems;
};

// Reads every file of the checkpoint at `path`, and checks it against its checksums. A damaged file
// is not an error: it is listed in the report's `problems`. An error means that the checkpoint
// could not be opened, as with ReadMetadata. The error is also NotFound if the checkpoint is
// removed or replaced during the check.
absl::StatusOr<VerifyReport> Verify(absl::string_view path, const VerifyOptions& options = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_VERIFY_H_
