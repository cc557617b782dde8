// Controls which checkpoints of a run are kept. These functions work directly on the folders, with
// no coordinator. Any number of ranks may make the same call at once.
#ifndef SHARDKEEP_RETENTION_H_
#define SHARDKEEP_RETENTION_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

// The rules for keeping checkpoints. A checkpoint is kept if any rule keeps it. A value of 0 turns
// a rule off, and if all rules are off, nothing is deleted. After each commit, the coordinator
// deletes the checkpoints that no rule keeps, among those that are named like the new checkpoint
// and have a lower step.
struct Retention {
  uint32_t keep_last = 0;
  // Keep the checkpoints whose step is a multiple of this number.
  uint32_t keep_every = 0;
  // Keep this many checkpoints with the lowest value of `metric` in SaveOptions::metrics, or with
  // the highest value if `maximize` is set.
  uint32_t keep_best = 0;
  std::string metric = {};
  bool maximize = false;
};

// Replaces the rules of the folder `run`, and creates the folder if necessary. The call itself
// deletes nothing. Returns InvalidArgument if only one of `keep_best` and `metric` is set.
absl::Status SetRetention(absl::string_view run, const Retention& retention);
absl::StatusOr<Retention> GetRetention(absl::string_view run);

// Pins the checkpoint at `path`. A pinned checkpoint is neither deleted nor overwritten. Returns
// NotFound if `path` holds no checkpoint.
absl::Status Pin(absl::string_view path);
absl::Status Unpin(absl::string_view path);

// Attaches a score to the checkpoint at `path`, replacing any score with the same name. `keep_best`
// ranks by the score in preference to a metric of that name. `id` is the CheckpointInfo::id from
// the load that was scored. Returns NotFound if the folder now holds a different checkpoint, or
// none.
absl::Status SetScore(absl::string_view path, absl::string_view id, absl::string_view name,
                      double value);

}  // namespace shardkeep

#endif  // SHARDKEEP_RETENTION_H_
