// The coordinator's log, on standard error: one line for each record.
#ifndef SHARDKEEP_SERVER_BASE_LOG_H_
#define SHARDKEEP_SERVER_BASE_LOG_H_

#include "absl/strings/string_view.h"

namespace google::protobuf {
class Message;
}

namespace shardkeep {

// `event` is one word for the kind of record. In JSON, the optional `details` become an object.
void LogInfo(absl::string_view event, absl::string_view text,
             const google::protobuf::Message* details = nullptr);
void LogWarning(absl::string_view event, absl::string_view text,
                const google::protobuf::Message* details = nullptr);

// These are for the start of the program.
// Drops everything below a warning.
void QuietLog();
// Drops everything.
void MuteLog();
// Writes text for people instead of JSON.
void PlainLog();

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_BASE_LOG_H_
