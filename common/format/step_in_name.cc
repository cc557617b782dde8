#include "common/format/step_in_name.h"

#include <algorithm>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// A run of digits, with the text between it and its neighbours.
struct NumberInName {
  absl::string_view before, digits, after;

  std::optional<int64_t> value() const {
    int64_t number = 0;
    return absl::SimpleAtoi(digits, &number) ? std::optional(number) : std::nullopt;
  }
};

std::vector<NumberInName> NumbersIn(absl::string_view path) {
  constexpr absl::string_view kDigits = "0123456789";
  absl::string_view rest = BaseName(path);
  const auto take = [&](size_t size) {
    const absl::string_view taken = rest.substr(0, size);
    rest.remove_prefix(taken.size());
    return taken;
  };
  std::vector<NumberInName> numbers;
  for (absl::string_view before = take(rest.find_first_of(kDigits)); !rest.empty();
       before = numbers.back().after) {
    const absl::string_view digits = take(rest.find_first_not_of(kDigits));
    numbers.push_back({before, digits, take(rest.find_first_of(kDigits))});
  }
  return numbers;
}

// Returns the word in front of the number, in lower case.
std::string LabelOf(const NumberInName& number) {
  absl::string_view label = number.before;
  if (!label.empty() && !absl::ascii_isalpha(label.back())) label.remove_suffix(1);
  size_t start = label.size();
  while (start > 0 && absl::ascii_isalpha(label[start - 1])) --start;
  return absl::AsciiStrToLower(label.substr(start));
}

bool HasStepLabel(const NumberInName& number) {
  // "step-10k" is not step 10.
  if (number.after == "." || (!number.after.empty() && absl::ascii_isalpha(number.after[0]))) {
    return false;
  }
  const std::string word = LabelOf(number);
  return word == "step" || word == "globalstep" || word == "iter" || word == "iteration";
}

bool HasEpochLabel(const NumberInName& number) {
  const std::string word = LabelOf(number);
  return word == "epoch" || word == "ep" || word == "e";
}

// Returns true for the 100 in "sft-100" and "ckpt100", and false for the numbers in "epoch-2",
// "rank0" and "seed=42".
bool CountsCheckpoints(const NumberInName& number) {
  const std::string word = LabelOf(number);
  if (word == "checkpoint" || word == "ckpt") return true;
  return !HasEpochLabel(number) &&
         (absl::EndsWith(number.before, "-") || absl::EndsWith(number.before, "_"));
}

// Returns true if the number that ends the name is part of a date, a time of day, a fraction or a
// hash. The name must end in a number.
bool EndsInSomethingElse(const std::vector<NumberInName>& numbers) {
  if (numbers.size() < 2) return false;
  const absl::string_view joint = numbers.back().before;
  if (joint == "." || joint == ":" || joint == "e-" || joint == "e+") return true;
  const auto is_hexadecimal = [](const NumberInName& number) {
    return absl::c_all_of(number.before, absl::ascii_isxdigit);
  };
  if (numbers.size() > 2 && std::all_of(numbers.end() - 2, numbers.end(), is_hexadecimal)) {
    return true;
  }
  // Collect the lengths of the last numbers that are joined by single characters. For example,
  // "2026-12-28" gives " 4 2 2".
  std::string lengths;
  for (auto it = numbers.rbegin(); it != numbers.rend(); ++it) {
    lengths.insert(0, absl::StrCat(" ", it->digits.size()));
    if (it->before.size() != 1) break;
  }
  for (const absl::string_view date : {" 4 2 2", " 4 2 2 6", " 8 6", " 2 2 2 2"}) {
    if (absl::EndsWith(lengths, date)) return true;
  }
  return lengths == " 2 2 2" || absl::EndsWith(lengths, " 8 2 2 2");
}

}  // namespace

std::optional<int64_t> StepInName(absl::string_view path) {
  const std::vector<NumberInName> numbers = NumbersIn(path);
  const bool may_end_in_step =
      !numbers.empty() && numbers.back().after.empty() && !EndsInSomethingElse(numbers);
  // In "iter2-checkpoint-100", the labelled number names a stage of the training.
  if (may_end_in_step && CountsCheckpoints(numbers.back())) return numbers.back().value();
  const auto labelled = std::find_if(numbers.rbegin(), numbers.rend(), HasStepLabel);
  if (labelled != numbers.rend()) return labelled->value();
  return may_end_in_step ? numbers.back().value() : std::nullopt;
}

std::optional<int64_t> EpochInName(absl::string_view path) {
  const std::vector<NumberInName> numbers = NumbersIn(path);
  const auto labelled = absl::c_find_if(numbers, HasEpochLabel);
  return labelled == numbers.end() ? std::nullopt : labelled->value();
}

std::optional<int64_t> TrailingNumber(absl::string_view path) {
  // If the whole path is digits, npos + 1 is 0.
  return NumberInName{.digits = path.substr(path.find_last_not_of("0123456789") + 1)}.value();
}

std::string NumbersBesideStep(absl::string_view path) {
  const std::vector<NumberInName> numbers = NumbersIn(path);
  std::string text;
  if (numbers.empty() || HasStepLabel(numbers.back())) return text;
  if (absl::c_any_of(numbers, HasStepLabel) && !CountsCheckpoints(numbers.back())) return text;
  const bool may_be_a_time = numbers.back().value() > 20'000'000;
  for (size_t i = 0; i < numbers.size() - (may_be_a_time ? 0 : 1); ++i) {
    absl::StrAppend(&text, numbers[i].digits, " ");
  }
  return text;
}

std::string WithoutVersion(absl::string_view path) {
  absl::string_view stem = BaseName(path);
  const std::vector<NumberInName> numbers = NumbersIn(stem);
  if (numbers.empty() || numbers.back().after != ".ckpt" ||
      !absl::EndsWith(numbers.back().before, "-v")) {
    return std::string(stem);
  }
  return absl::StrCat(stem.substr(0, stem.rfind("-v")), ".ckpt");
}

std::optional<std::string> SeriesOf(absl::string_view path) {
  const std::string name = WithoutVersion(path);
  const std::vector<NumberInName> numbers = NumbersIn(name);
  if (numbers.empty()) return std::nullopt;
  const auto counter = numbers.back().after.empty()
                           ? numbers.rbegin()
                           : std::find_if(numbers.rbegin(), numbers.rend(), HasStepLabel);
  if (counter == numbers.rend() || !counter->value()) return std::nullopt;
  std::string series;
  for (const NumberInName& number : numbers) {
    // The shorter labels of an epoch also mean other things, as in "lr1e-4" and "tp2-ep8".
    const bool varies =
        &number == &*counter || (HasStepLabel(*counter) && LabelOf(number) == "epoch");
    // No name contains a slash.
    absl::StrAppend(&series, number.before, varies ? "/" : number.digits);
  }
  return absl::StrCat(series, numbers.back().after);
}

std::string NamePattern(absl::string_view path) {
  std::string pattern;
  for (const char c : BaseName(path)) {
    if (!absl::ascii_isdigit(c) || !pattern.ends_with('#'))
      pattern += absl::ascii_isdigit(c) ? '#' : c;
  }
  return pattern;
}

std::optional<int64_t> StepOf(const v1::Commit& commit, absl::string_view path) {
  if (!commit.has_step()) return std::nullopt;
  if (!commit.has_step_given() && TrailingNumber(path) == commit.step()) return StepInName(path);
  return commit.step();
}

}  // namespace shardkeep
