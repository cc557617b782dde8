// Messages as the commands and the page print them.
#ifndef SHARDKEEP_COMMON_PROTOCOL_JSON_H_
#define SHARDKEEP_COMMON_PROTOCOL_JSON_H_

#include <google/protobuf/message.h>
#include <nlohmann/json_fwd.hpp>

#include <string>

namespace shardkeep {

// Unlike protobuf's own mapping, it suits `jq`: all fields are there, with null for those that are
// unset, 64-bit numbers are numbers, and enumerations are lower-case words.
nlohmann::ordered_json ToJson(const google::protobuf::Message& message);

// The same, on one line of ASCII.
std::string ToJsonLine(const google::protobuf::Message& message);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PROTOCOL_JSON_H_
