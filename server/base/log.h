// The coordinator's log, on standard error: one line for each record.
#ifndef SHARDKEEP_SERVER_BASE_LOG_H_
#define SHARDKEEP_SERVER_BASE_LOG_H_

#include "absl/strings/string_view.h"

namespace google::protobuf {
class Message;
}

namespace shardkeep {

// These functions write one record. `event` is a single word for the kind of record. In the JSON
// format, the optional `details` are written as a nested object.
void LogInfo(absl::string_view event, absl::string_view text,
             const google::protobuf::Message* details = nullptr);
void LogWarning(absl::string_view event, absl::string_view text,
                const google::protobuf::Message* details = nullptr);

// The functions below configure the log, and are meant to be called when the program starts.
//
// Drops every record that is less severe than a warning.
void QuietLog();
// Drops every record.
void MuteLog();
// Writes text for people instead of JSON.
void PlainLog();

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_BASE_LOG_H_
