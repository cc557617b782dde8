// Encodes and decodes the paths, times, text and page tokens in the Operator service's messages.
#ifndef SHARDKEEP_COMMON_PROTOCOL_OPERATOR_TEXT_H_
#define SHARDKEEP_COMMON_PROTOCOL_OPERATOR_TEXT_H_

#include <google/protobuf/timestamp.pb.h>

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep {

// Encodes `path` for a protobuf string field. A path that is not UTF-8 is put in double quotes,
// with C escapes.
std::string PathToText(absl::string_view path);
// Reverses PathToText, and also removes ".", ".." and extra slashes. Returns InvalidArgument unless
// the path is absolute.
absl::StatusOr<std::string> PathFromText(absl::string_view text);

// Returns `message` truncated to a few kilobytes, with control characters other than line breaks
// escaped.
std::string MessageText(absl::string_view message);

google::protobuf::Timestamp ToTimestamp(absl::Time time);
absl::Time FromTimestamp(const google::protobuf::Timestamp& timestamp);

size_t PageSize(const v1::Page& page);
// Parses a page token that is a number, and returns `first` if the token is empty. Returns
// InvalidArgument for any other token.
absl::StatusOr<uint64_t> PageNumber(const v1::Page& page, uint64_t first);

// Returns an enum value's name as a lower-case word, such as "silent" for STATE_SILENT. Returns an
// empty string for a value that is unspecified or unknown.
std::string EnumWord(const google::protobuf::EnumDescriptor& type, int value);
template <typename Enum>
std::string EnumWord(Enum value) {
  return EnumWord(*google::protobuf::GetEnumDescriptor<Enum>(), value);
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PROTOCOL_OPERATOR_TEXT_H_
