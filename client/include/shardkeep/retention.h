// Which checkpoints of a run are kept. These work on the folders, with no coordinator, and any
// number of ranks may make the same call at once.
#ifndef SHARDKEEP_RETENTION_H_
#define SHARDKEEP_RETENTION_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

// The union of the rules, of which 0 turns one off. With no rule, nothing is deleted. After each
// commit the coordinator deletes the checkpoints that no rule keeps, among those with the same name
// prefix and a lower step.
struct Retention {
  uint32_t keep_last = 0;
  // The steps that are multiples of this.
  uint32_t keep_every = 0;
  // So many with the lowest value of `metric` in SaveOptions::metrics, or with the highest.
  uint32_t keep_best = 0;
  std::string metric = {};
  bool maximize = false;
};

// Replaces the rules of the folder `run`, which is made if need be. Deletes nothing by itself.
// InvalidArgument if only one of `keep_best` and `metric` is set.
absl::Status SetRetention(absl::string_view run, const Retention& retention);
absl::StatusOr<Retention> GetRetention(absl::string_view run);

// A pinned checkpoint is neither deleted nor saved over. NotFound if `path` holds none.
absl::Status Pin(absl::string_view path);
absl::Status Unpin(absl::string_view path);

// Attaches a number to the checkpoint in `path`, in place of any with that name. `keep_best` ranks
// by it, before a metric of that name. `id` is CheckpointInfo's, from the load that was scored:
// NotFound if the folder holds another checkpoint by now, or none.
absl::Status SetScore(absl::string_view path, absl::string_view id, absl::string_view name,
                      double value);

}  // namespace shardkeep

#endif  // SHARDKEEP_RETENTION_H_
