// Estimates the memory that a protobuf message will take, before the message is parsed.
#ifndef SHARDKEEP_COMMON_FORMAT_PARSED_SIZE_H_
#define SHARDKEEP_COMMON_FORMAT_PARSED_SIZE_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace google::protobuf {
class Descriptor;
}

namespace shardkeep {

// Returns the estimate, made in one pass that allocates nothing. The size of the encoding is no
// guide, because two bytes can encode an empty message. Counting stops at the first byte that does
// not parse.
uint64_t ParsedBytes(absl::string_view encoded, const google::protobuf::Descriptor& type);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_PARSED_SIZE_H_
