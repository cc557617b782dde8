// What a protobuf message will cost in memory, known before it is parsed.
#ifndef SHARDKEEP_COMMON_FORMAT_PARSED_SIZE_H_
#define SHARDKEEP_COMMON_FORMAT_PARSED_SIZE_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace google::protobuf {
class Descriptor;
}

namespace shardkeep {

// An estimate, in one pass that allocates nothing. Two bytes can encode an empty message, so the
// size of the encoding is no guide. It counts up to the first byte that does not parse.
uint64_t ParsedBytes(absl::string_view encoded, const google::protobuf::Descriptor& type);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_PARSED_SIZE_H_
