// Messages that are compressed once and then sent to many ranks.
#ifndef SHARDKEEP_COMMON_FORMAT_PACKED_H_
#define SHARDKEEP_COMMON_FORMAT_PACKED_H_

#include <string>

#include "absl/status/status.h"

namespace google::protobuf {
class MessageLite;
}

namespace shardkeep {

// Returns the message serialized and compressed as one zstd frame.
std::string Pack(const google::protobuf::MessageLite& message);

absl::Status Unpack(absl::string_view packed, google::protobuf::MessageLite& message);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_PACKED_H_
