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
  // Optional. Called from the I/O threads, one at a time.
  std::function<void(uint64_t done_bytes, uint64_t total_bytes)> on_progress = nullptr;
  IoOptions io = {};
};

struct VerifyReport {
  struct Problem {
    std::string file;
    // DataLoss if the file is damaged or missing; another code if it could not be read.
    absl::Status status;
  };

  // If it is plain it has no checksums, so only its headers and sizes have been checked.
  CheckpointInfo checkpoint;
  uint64_t file_count = 0;
  uint64_t total_bytes = 0;
  // The first problem of each file that has one.
  std::vector<Problem> problems;
};

// An error, which is one of ReadMetadata's, means that the checkpoint could not be opened. It is
// also NotFound if the checkpoint is removed or replaced meanwhile.
absl::StatusOr<VerifyReport> Verify(absl::string_view path, const VerifyOptions& options = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_VERIFY_H_
