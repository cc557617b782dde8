#include "common/base/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

// A number, and the letters that follow it.
struct Quantity {
  absl::string_view digits;
  double number = 0;
  absl::string_view unit;
};

// Removes one quantity and the whitespace after it from the front of `text`. Returns nullopt if
// `text` does not start with a non-negative number.
std::optional<Quantity> TakeQuantity(absl::string_view& text) {
  absl::ConsumePrefix(&text, "+");
  if (text.empty() || (!absl::ascii_isdigit(text[0]) && text[0] != '.')) return std::nullopt;
  Quantity quantity;
  const auto [end, error] =
      absl::from_chars(text.data(), text.data() + text.size(), quantity.number);
  if (error != std::errc()) return std::nullopt;
  quantity.digits = text.substr(0, end - text.data());
  text = absl::StripLeadingAsciiWhitespace(text.substr(quantity.digits.size()));
  quantity.unit = text.substr(
      0, std::find_if_not(text.begin(), text.end(), absl::ascii_isalpha) - text.begin());
  text = absl::StripLeadingAsciiWhitespace(text.substr(quantity.unit.size()));
  return quantity;
}

std::optional<uint64_t> BytesInUnit(absl::string_view spelled) {
  const std::string lower = absl::AsciiStrToLower(spelled);
  absl::string_view unit = absl::StripSuffix(lower, "b");
  if (unit.empty()) return 1;
  const uint64_t step = absl::ConsumeSuffix(&unit, "i") ? 1024 : 1000;
  uint64_t bytes = 1;
  for (absl::string_view letter : {"k", "m", "g", "t", "p", "e"}) {
    bytes *= step;
    if (unit == letter) return bytes;
  }
  return std::nullopt;
}

// These units are in lower case only, since "1M" could mean a month.
std::optional<absl::Duration> TimeInUnit(absl::string_view unit) {
  constexpr auto kUnits = std::to_array<std::pair<absl::string_view, absl::Duration>>({
      {"ns", absl::Nanoseconds(1)},
      {"us", absl::Microseconds(1)},
      {"ms", absl::Milliseconds(1)},
      {"s", absl::Seconds(1)},
      {"sec", absl::Seconds(1)},
      {"m", absl::Minutes(1)},
      {"min", absl::Minutes(1)},
      {"h", absl::Hours(1)},
      {"d", absl::Hours(24)},
  });
  for (const auto& [name, time] : kUnits) {
    if (name == unit) return time;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<uint64_t> ParseSize(absl::string_view text) {
  absl::string_view rest = absl::StripAsciiWhitespace(text);
  uint64_t whole = 0;
  if (absl::StartsWithIgnoreCase(rest, "0x") && absl::SimpleHexAtoi(rest, &whole)) return whole;
  const std::optional<Quantity> size = TakeQuantity(rest);
  const std::optional<uint64_t> unit = size ? BytesInUnit(size->unit) : std::nullopt;
  if (!size || !unit || !rest.empty()) {
    return Invalid(Quoted(text), " is not a size such as 4096, 500MB, 1.5GB or 2GiB");
  }
  // Use integer arithmetic where possible, because a double would round a whole number above 2^53.
  if (absl::SimpleAtoi(size->digits, &whole) && !__builtin_mul_overflow(whole, *unit, &whole)) {
    return whole;
  }
  const double bytes = std::round(size->number * static_cast<double>(*unit));
  if (bytes >= 0x1p64) return Invalid(Quoted(text), " is too large a size");
  if (*unit == 1 && bytes != size->number) {
    return Invalid(Quoted(text), " is not a whole number of bytes; add a unit, as in 1.5GB");
  }
  return static_cast<uint64_t>(bytes);
}

absl::StatusOr<absl::Duration> ParseTimeSpan(absl::string_view text) {
  if (double seconds = 0; absl::SimpleAtod(text, &seconds) && seconds >= 0) {
    return absl::Seconds(seconds);
  }
  absl::string_view rest = absl::StripAsciiWhitespace(text);
  absl::Duration total;
  do {
    const std::optional<Quantity> part = TakeQuantity(rest);
    // Only the last number may lack a unit, as in "1m30".
    const std::optional<absl::Duration> unit =
        part ? TimeInUnit(part->unit.empty() && rest.empty() ? "s" : part->unit) : std::nullopt;
    if (!part || !unit) {
      return Invalid(Quoted(text), " is not a time such as 90, 90s, 1.5m, 2h or 1d");
    }
    total += *unit * part->number;
  } while (!rest.empty());
  return total;
}

}  // namespace shardkeep
