// The coordinator's log, on standard error. A line break in `text` does not start a new record.
#ifndef SHARDKEEP_SERVER_BASE_LOG_H_
#define SHARDKEEP_SERVER_BASE_LOG_H_

#include "absl/strings/string_view.h"

namespace shardkeep {

void LogInfo(absl::string_view text);
void LogWarning(absl::string_view text);

// Drops everything below a warning.
void QuietLog();

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_BASE_LOG_H_
