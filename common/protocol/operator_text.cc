#include "common/protocol/operator_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/location.h"
#include "common/store/object_url.h"

namespace shardkeep {
namespace {

constexpr size_t kMaxMessageTextBytes = 4096;
constexpr size_t kDefaultPageSize = 100;
constexpr size_t kMaxPageSize = 1000;

}  // namespace

std::string PathToText(absl::string_view path) {
  return IsUtf8(path) ? std::string(path) : absl::StrCat("\"", absl::CEscape(path), "\"");
}

absl::StatusOr<std::string> PathFromText(absl::string_view text) {
  std::string path(text);
  const bool quoted = text.size() > 1 && text.front() == '"' && text.back() == '"';
  if ((quoted && !absl::CUnescape(text.substr(1, text.size() - 2), &path)) ||
      !(absl::StartsWith(path, "/") || IsObjectUrl(path))) {
    return Invalid("the path ", Quoted(text.substr(0, 256)), " is not absolute");
  }
  return CleanPath(path);
}

std::string MessageText(absl::string_view message) {
  std::vector<std::string> lines = absl::StrSplit(Shorten(message, kMaxMessageTextBytes), '\n');
  for (std::string& line : lines) line = Printable(line);
  return absl::StrJoin(lines, "\n");
}

google::protobuf::Timestamp ToTimestamp(absl::Time time) {
  const timespec parts = absl::ToTimespec(time);
  google::protobuf::Timestamp timestamp;
  timestamp.set_seconds(parts.tv_sec);
  timestamp.set_nanos(static_cast<int32_t>(parts.tv_nsec));
  return timestamp;
}

absl::Time FromTimestamp(const google::protobuf::Timestamp& timestamp) {
  return absl::FromUnixSeconds(timestamp.seconds()) + absl::Nanoseconds(timestamp.nanos());
}

size_t PageSize(const v1::Page& page) {
  return page.size() == 0 ? kDefaultPageSize : std::min<size_t>(page.size(), kMaxPageSize);
}

absl::StatusOr<uint64_t> PageNumber(const v1::Page& page, uint64_t first) {
  if (page.token().empty() || absl::SimpleAtoi(page.token(), &first)) return first;
  return Invalid("the page token is not one that this call gave");
}

std::string EnumWord(const google::protobuf::EnumDescriptor& type, int value) {
  const google::protobuf::EnumValueDescriptor* known = type.FindValueByNumber(value);
  if (known == nullptr || value == 0) return "";
  return absl::AsciiStrToLower(known->name().substr(known->name().find('_') + 1));
}

}  // namespace shardkeep
