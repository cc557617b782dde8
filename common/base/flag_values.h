// Turns the text of a flag into its value, in the same way for `shardkeep` and `shardkeepd`. Pass
// each of these to CLI::Option::transform. Only those two programs link CLI11, so this file has no
// source in the library.
#ifndef SHARDKEEP_COMMON_BASE_FLAG_VALUES_H_
#define SHARDKEEP_COMMON_BASE_FLAG_VALUES_H_

#include <CLI/CLI.hpp>

#include <string>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/store/file_url.h"
#include "common/store/location.h"

namespace shardkeep {

// Replaces a flag's text by the result of `convert`, or reports its error as wrong usage.
template <typename Convert>
CLI::Validator FlagValue(const Convert& convert) {
  const auto replace = [convert](std::string& text) {
    const absl::StatusOr<std::string> value = convert(text);
    if (value.ok()) text = *value;
    return std::string(value.status().message());
  };
  return CLI::Validator(replace, "");
}

// Converts a size such as "2GiB" to a number of bytes, which must be from `least` to `most`.
inline CLI::Validator SizeFlag(uint64_t least = 0, uint64_t most = UINT64_MAX) {
  return FlagValue([=](const std::string& text) -> absl::StatusOr<std::string> {
    SK_ASSIGN_OR_RETURN(const uint64_t bytes, ParseSize(text));
    if (bytes < least) return Invalid(Quoted(text), " is below the minimum of ", least, " bytes");
    if (bytes > most) return Invalid(Quoted(text), " is above the maximum of ", most, " bytes");
    return absl::StrCat(bytes);
  });
}

// Converts a time such as "1.5m" to a number of seconds, which must not exceed `most`.
inline CLI::Validator TimeFlag(absl::Duration most = absl::InfiniteDuration()) {
  return FlagValue([=](const std::string& text) -> absl::StatusOr<std::string> {
    SK_ASSIGN_OR_RETURN(const absl::Duration time, ParseTimeSpan(text));
    if (time > most) return Invalid(Quoted(text), " is above the maximum of ", FormatSeconds(most));
    return absl::StrFormat("%.9f", absl::ToDoubleSeconds(time));
  });
}

// Converts a file: URL to a path, and leaves any other name unchanged. Use it for flags that name a
// token, key or certificate file, because the code that reads those files does not understand URLs.
inline CLI::Validator FileFlag() {
  return FlagValue([](const std::string& text) -> absl::StatusOr<std::string> {
    if (IsFileUrl(text)) return CleanPath(text);
    return text;
  });
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_FLAG_VALUES_H_
