// The small files in a run's folder: its retention, and the way to its private coordinator.
#ifndef SHARDKEEP_COMMON_RUN_NOTES_H_
#define SHARDKEEP_COMMON_RUN_NOTES_H_

#include <optional>
#include <string>

#include "common/storage/storage.h"
#include "shardkeep/v1/run.pb.h"

namespace shardkeep {

inline bool HasRules(const v1::Retention& retention) {
  return retention.keep_last() > 0 || retention.keep_every() > 0 || retention.keep_best() > 0;
}

// One with no rule if the run has none. A file that is not wholly understood is an error.
absl::StatusOr<v1::Retention> ReadRetention(Storage& storage, const std::string& run);

// Atomic and durable, and safe to call from many processes at once. Makes `run` if need be.
// InvalidArgument if only one of `keep_best` and `metric` is set.
absl::Status WriteRetention(Storage& storage, const std::string& run,
                            const v1::Retention& retention);

// Empty if the run has none.
absl::StatusOr<v1::Contacts> ReadContacts(Storage& storage, const std::string& run);

// For the owner's eyes alone. Makes `run` if need be. With none, the file is removed.
absl::Status WriteContacts(Storage& storage, const std::string& run, const v1::Contacts& contacts);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_RUN_NOTES_H_
