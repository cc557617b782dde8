#include "common/protocol/json.h"

#include <nlohmann/json.hpp>

#include "common/protocol/operator_text.h"

namespace shardkeep {
namespace {

using google::protobuf::FieldDescriptor;

// Converts element `i` of the repeated field `f` to JSON, or the singular field `f` if `i` is
// negative.
nlohmann::ordered_json FieldJson(const google::protobuf::Message& m, const FieldDescriptor* f,
                                 int i) {
  const google::protobuf::Reflection& r = *m.GetReflection();
  switch (f->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT64:
      return i < 0 ? r.GetInt64(m, f) : r.GetRepeatedInt64(m, f, i);
    case FieldDescriptor::CPPTYPE_UINT32:
      return i < 0 ? r.GetUInt32(m, f) : r.GetRepeatedUInt32(m, f, i);
    case FieldDescriptor::CPPTYPE_UINT64:
      return i < 0 ? r.GetUInt64(m, f) : r.GetRepeatedUInt64(m, f, i);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return i < 0 ? r.GetDouble(m, f) : r.GetRepeatedDouble(m, f, i);
    case FieldDescriptor::CPPTYPE_BOOL:
      return i < 0 ? r.GetBool(m, f) : r.GetRepeatedBool(m, f, i);
    case FieldDescriptor::CPPTYPE_ENUM:
      return EnumWord(*f->enum_type(),
                      i < 0 ? r.GetEnumValue(m, f) : r.GetRepeatedEnumValue(m, f, i));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return ToJson(i < 0 ? r.GetMessage(m, f) : r.GetRepeatedMessage(m, f, i));
    default:
      return i < 0 ? r.GetString(m, f) : r.GetRepeatedString(m, f, i);
  }
}

}  // namespace

nlohmann::ordered_json ToJson(const google::protobuf::Message& message) {
  using Json = nlohmann::ordered_json;
  if (const auto* time = dynamic_cast<const google::protobuf::Timestamp*>(&message)) {
    return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", FromTimestamp(*time), absl::UTCTimeZone());
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  Json json = Json::object();
  for (int f = 0; f < message.GetDescriptor()->field_count(); ++f) {
    const FieldDescriptor* field = message.GetDescriptor()->field(f);
    Json& value = json[field->name()];
    if (field->is_map()) {
      std::map<std::string, Json> sorted;
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        const Json entry = FieldJson(message, field, i);
        sorted[entry["key"]] = entry["value"];
      }
      value = sorted;
    } else if (field->is_repeated()) {
      value = Json::array();
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        value.push_back(FieldJson(message, field, i));
      }
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      value = FieldJson(message, field, -1);
    }
  }
  return json;
}

std::string ToJsonLine(const google::protobuf::Message& message) {
  return ToJson(message).dump(-1, ' ', /*ensure_ascii=*/true,
                              nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace shardkeep
