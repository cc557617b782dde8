// Converts protobuf messages to the JSON that the command line and the status page use.
#ifndef SHARDKEEP_COMMON_PROTOCOL_JSON_H_
#define SHARDKEEP_COMMON_PROTOCOL_JSON_H_

#include <google/protobuf/message.h>
#include <nlohmann/json_fwd.hpp>

#include <string>

namespace shardkeep {

// Converts `message` to JSON that suits `jq` better than protobuf's own mapping does: every field
// is present, with null if it is unset, 64-bit integers are numbers, and enum values are lower-case
// words.
nlohmann::ordered_json ToJson(const google::protobuf::Message& message);

// Returns the result of ToJson as one line of ASCII.
std::string ToJsonLine(const google::protobuf::Message& message);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PROTOCOL_JSON_H_
