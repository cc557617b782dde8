// How the operators' messages carry paths, times, text and pages.
#ifndef SHARDKEEP_COMMON_PROTOCOL_OPERATOR_TEXT_H_
#define SHARDKEEP_COMMON_PROTOCOL_OPERATOR_TEXT_H_

#include <google/protobuf/timestamp.pb.h>

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep {

// A path that is not UTF-8 goes into double quotes, with C's escapes.
std::string PathToText(absl::string_view path);
// The reverse, which also drops ".", ".." and extra slashes. InvalidArgument unless it is absolute.
absl::StatusOr<std::string> PathFromText(absl::string_view text);

// Printable, with its line breaks kept, and cut to a few kilobytes.
std::string MessageText(absl::string_view message);

google::protobuf::Timestamp ToTimestamp(absl::Time time);
absl::Time FromTimestamp(const google::protobuf::Timestamp& timestamp);

size_t PageSize(const v1::Page& page);
// For a token that is a number. `first` stands for an empty one.
absl::StatusOr<uint64_t> PageNumber(const v1::Page& page, uint64_t first);

// "silent" for STATE_SILENT. Empty for a value that is unspecified or unknown.
std::string EnumWord(const google::protobuf::EnumDescriptor& type, int value);
template <typename Enum>
std::string EnumWord(Enum value) {
  return EnumWord(*google::protobuf::GetEnumDescriptor<Enum>(), value);
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PROTOCOL_OPERATOR_TEXT_H_
