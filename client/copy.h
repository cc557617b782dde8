// Copies a checkpoint from one location to another.
#ifndef SHARDKEEP_CLIENT_COPY_H_
#define SHARDKEEP_CLIENT_COPY_H_

#include <string>

#include "shardkeep/verify.h"

namespace shardkeep {

struct CopyOptions {
  // Replace another checkpoint that is at the destination.
  bool overwrite = false;
  // The progress covers the copy and the check that follows it.
  VerifyOptions transfer = {};
};

struct CopyReport {
  CheckpointInfo checkpoint;
  uint64_t total_bytes = 0;
  // The rest was at the destination already, left by an earlier copy.
  uint64_t bytes_copied = 0;
};

// The copy is a save to `to`: it appears whole or not at all, and only after every byte has been
// read back and checked. It gets an id of its own. If it is interrupted, its finished files stay,
// and the next copy to the same place takes them over.
//   AlreadyExists: `to` holds another checkpoint.
//   DataLoss:      the source is damaged.
absl::StatusOr<CopyReport> CopyCheckpoint(absl::string_view from, absl::string_view to,
                                          const CopyOptions& options);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_COPY_H_
