#include "common/format/parsed_size.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>

namespace shardkeep {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;

// The cost of a message or a string apart from its contents, and the cost of a number. Both include
// the spare capacity of a growing container.
constexpr uint64_t kObjectBytes = 80;
constexpr uint64_t kNumberBytes = 16;
// The protobuf parser refuses messages that are nested deeper than this.
constexpr int kMaxDepth = 100;

uint64_t Weigh(absl::string_view encoded, const google::protobuf::Descriptor& type, int depth) {
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(encoded.data()),
                                            static_cast<int>(encoded.size()));
  uint64_t total = 0;
  while (const uint32_t tag = in.ReadTag()) {
    const WireFormatLite::WireType wire = WireFormatLite::GetTagWireType(tag);
    if (wire == WireFormatLite::WIRETYPE_START_GROUP) {
      // No message of ours has a protobuf group. Assume the worst, since a group may hold another
      // group for every two of its bytes.
      return total + kObjectBytes * (encoded.size() - in.CurrentPosition());
    }
    if (wire != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&in, tag)) break;
      total += kNumberBytes;
      continue;
    }
    uint32_t size = 0;
    if (!in.ReadVarint32(&size)) break;
    const absl::string_view body = encoded.substr(in.CurrentPosition(), size);
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    total += kObjectBytes;
    if (field != nullptr && field->message_type() != nullptr && depth <= kMaxDepth) {
      total += Weigh(body, *field->message_type(), depth + 1);
    } else if (field != nullptr && field->is_packable()) {
      const auto ends_number = [](char byte) { return (byte & 0x80) == 0; };
      total += std::max<uint64_t>(
          body.size(), sizeof(uint64_t) * std::count_if(body.begin(), body.end(), ends_number));
    } else {
      total += body.size();
    }
    in.Skip(static_cast<int>(body.size()));
  }
  return total;
}

}  // namespace

uint64_t ParsedBytes(absl::string_view encoded, const google::protobuf::Descriptor& type) {
  return Weigh(encoded, type, 0);
}

}  // namespace shardkeep
