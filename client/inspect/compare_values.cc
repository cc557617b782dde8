#include "client/inspect/compare_values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "client/inspect/compare_numbers.h"
#include "client/state/value_codec.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

constexpr size_t kShownTextBytes = 40;

// Returns the shortest text that parses back to `number` and does not look like an integer.
std::string RealText(double number) {
  if (std::isnan(number)) return "nan";
  std::array<char, 32> digits{};
  const std::string text(digits.data(),
                         std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

// Returns the bytes of a string, a BigInteger, a Bytes or a Blob, and null for other values.
const std::string* RawBytesOf(const State& value) {
  if (value.is<BigInteger>()) return &value.as<BigInteger>().bytes;
  if (value.is<Bytes>()) return &value.as<Bytes>().data;
  if (value.is<Blob>()) return &value.as<Blob>().data;
  return value.is<std::string>() ? &value.as<std::string>() : nullptr;
}

std::string UntaggedText(const State& value) {
  if (value.is<bool>()) return value.as<bool>() ? "True" : "False";
  if (value.is<int64_t>()) return absl::StrCat(value.as<int64_t>());
  if (value.is<double>()) return RealText(value.as<double>());
  if (value.is<std::string>()) return Quoted(Shorten(value.as<std::string>(), kShownTextBytes));
  if (const std::string* bytes = RawBytesOf(value)) {
    return (value.is<BigInteger>() ? "an integer of " : "") + Counted(bytes->size(), "byte");
  }
  if (value.is<Mapping>()) return "a mapping of " + Counted(value.as<Mapping>().size(), "key");
  if (const std::vector<State>* items = ItemsOf(value)) {
    return (value.is<List>() ? "a list of " : "a tuple of ") + Counted(items->size(), "item");
  }
  return "None";
}

std::string ValueText(const State& value) {
  if (value.tag().empty()) return UntaggedText(value);
  return absl::StrCat(UntaggedText(value), " (", Printable(Shorten(value.tag(), kShownTextBytes)),
                      ")");
}

// Returns a string that is the same for two values exactly if they are equal.
std::string CanonicalForm(const State& value) {
  std::vector<std::string> parts;
  if (value.is<Mapping>()) {
    for (const auto& [key, child] : value.as<Mapping>()) {
      const auto* name = std::get_if<std::string>(&key);
      const State key_value = name != nullptr ? State(*name) : State(std::get<int64_t>(key));
      parts.push_back(CanonicalForm(key_value) + CanonicalForm(child));
    }
  } else if (const std::vector<State>* items = ItemsOf(value)) {
    for (const State& item : *items) parts.push_back(CanonicalForm(item));
  } else if (const std::string* bytes = RawBytesOf(value)) {
    parts.push_back(*bytes);
  } else {
    parts.push_back(value.is<double>() && value.as<double>() == 0 ? "0" : UntaggedText(value));
  }
  // Python orders a set of strings differently in each process.
  if (value.is<Mapping>() || value.tag() == "set" || value.tag() == "frozenset") {
    std::sort(parts.begin(), parts.end());
  }
  std::string form = absl::StrCat(value.variant().index(), " ", value.tag().size(), ":",
                                  value.tag(), parts.size(), ";");
  for (const std::string& part : parts) absl::StrAppend(&form, part.size(), ":", part);
  return form;
}

// Returns a number as an array of one element. The pointer is null if the value is not a number.
std::pair<DType, const char*> AsElement(const State& value) {
  if (value.is<int64_t>()) {
    return {DType::kInt64, reinterpret_cast<const char*>(&value.as<int64_t>())};
  }
  return {DType::kFloat64, reinterpret_cast<const char*>(std::get_if<double>(&value.variant()))};
}

}  // namespace

void CompareValues(const State& a, const State& b, ContentComparison& result) {
  const uint64_t differing_before = result.differing_elements;
  const auto [a_dtype, a_number] = AsElement(a);
  const auto [b_dtype, b_number] = AsElement(b);
  if (a_number != nullptr && b_number != nullptr) {
    CompareNumbers(a_dtype, a_number, b_dtype, b_number, 1, result);
  } else {
    ++result.elements;
  }
  if (CanonicalForm(a) == CanonicalForm(b)) return;
  // The assignment also counts 1 and 1.0 as different, although they are equal as numbers.
  result.differing_elements = differing_before + 1;
  if (!result.a_value.empty()) return;
  result.a_value = ValueText(a);
  result.b_value = ValueText(b);
}

}  // namespace shardkeep
