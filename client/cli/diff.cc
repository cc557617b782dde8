#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/output.h"
#include "common/base/text.h"
#include "common/format/rank_ranges.h"
#include "shardkeep/compare.h"

namespace shardkeep::cli {
namespace {

// A whole number keeps all its digits. JSON has no infinity, so an infinite distance becomes a
// string.
Json DistanceToJson(const std::optional<long double>& distance) {
  if (!distance) return nullptr;
  if (*distance < 0x1p64L && *distance == std::floor(*distance)) {
    return static_cast<uint64_t>(*distance);
  }
  const auto rounded = static_cast<double>(*distance);
  return std::isinf(rounded) ? Json("Infinity") : Json(rounded);
}

std::string FormatDistance(long double distance) {
  const Json json = DistanceToJson(distance);
  return json.is_number_unsigned() ? json.dump() : absl::StrFormat("%.6g", distance);
}

Json ContentsToJson(const std::optional<ContentComparison>& contents) {
  if (!contents) return nullptr;
  Json json = {{"equal", contents->equal()},
               {"elements", contents->elements},
               {"differing_elements", contents->differing_elements},
               {"non_finite_elements", contents->non_finite_elements},
               {"max_abs_difference", DistanceToJson(contents->max_abs_difference())},
               {"max_finite_difference", DistanceToJson(contents->max_finite_difference)},
               {"differing_ranks", contents->differing_ranks},
               {"unmatched_ranks", contents->unmatched_ranks}};
  if (!contents->a_value.empty()) {
    json["a_value"] = contents->a_value;
    json["b_value"] = contents->b_value;
  }
  return json;
}

std::string FormatContents(const std::optional<ContentComparison>& contents) {
  if (!contents) return "not compared";
  if (contents->equal()) return "equal";
  std::vector<std::string> facts;
  if (!contents->a_value.empty()) {
    facts.push_back(contents->a_value == contents->b_value
                        ? contents->a_value + " on each side, with other contents"
                        : absl::StrCat(contents->a_value, " against ", contents->b_value));
  } else if (contents->differing_elements > 0) {
    facts.push_back(absl::StrCat(contents->differing_elements, " of ",
                                 Counted(contents->elements, "element"),
                                 contents->differing_elements == 1 ? " differs" : " differ"));
  }
  if (contents->non_finite_elements > 0) {
    facts.push_back(absl::StrCat(contents->non_finite_elements, " with NaN or infinity"));
  }
  if (const long double largest = contents->max_finite_difference.value_or(0); largest > 0) {
    facts.push_back(absl::StrCat("largest ", contents->non_finite_elements > 0 ? "finite " : "",
                                 "difference ", FormatDistance(largest)));
  }
  if (!contents->differing_ranks.empty()) {
    facts.push_back("differs on " + NameRanks(contents->differing_ranks));
  }
  if (!contents->unmatched_ranks.empty()) {
    facts.push_back("only one side has " + NameRanks(contents->unmatched_ranks));
  }
  return absl::StrJoin(facts, "; ");
}

void PrintDiffJson(const CompareReport& report, bool contents) {
  const auto or_null = [](const std::optional<std::string>& type) {
    return type ? Json(*type) : Json();
  };
  Json differences = Json::array();
  Json equal = Json::array();
  for (const ComparedName& one : report.names) {
    if (one.alike()) {
      equal.push_back(one.name);
      continue;
    }
    Json difference = {{"name", one.name}, {"a", or_null(one.a_type)}, {"b", or_null(one.b_type)}};
    if (contents) difference["contents"] = ContentsToJson(one.contents);
    differences.push_back(std::move(difference));
  }
  Json json = {{"a", ToJson(report.a)},
               {"b", ToJson(report.b)},
               {"alike", equal.size()},
               {"differences", differences},
               {"contents_compared", contents}};
  if (contents) {
    json["equal"] = equal;
    json["bytes_read"] = report.bytes_read;
  }
  PrintJson(json);
}

void PrintDiffText(const CompareReport& report, const Arguments& arguments, bool contents) {
  std::vector<std::vector<std::string>> rows = {{"NAME", arguments.path, arguments.other_path}};
  if (contents) rows[0].emplace_back("VALUES");
  for (const ComparedName& one : report.names) {
    if (one.alike()) continue;
    rows.push_back({one.name, one.a_type.value_or("-"), one.b_type.value_or("-")});
    if (contents) rows.back().push_back(FormatContents(one.contents));
  }
  const size_t differences = rows.size() - 1;
  if (differences > 0) PrintTable(rows);
  std::cout << Counted(differences, "difference") << " in names, dtypes"
            << (contents ? ", shapes and values; " : " and shapes; ")
            << report.names.size() - differences << (contents ? " equal\n" : " alike\n");
  if (!contents) std::cout << "values were not compared; add --contents to compare them\n";
}

}  // namespace

ExitCode RunDiff(const Arguments& arguments) {
  CompareOptions options = arguments.compare_options;
  options.prefixes = arguments.prefixes;
  const absl::StatusOr<CompareReport> report =
      Compare(arguments.path, arguments.other_path, options);
  if (!report.ok()) return PrintError(report.status());
  if (arguments.json) {
    PrintDiffJson(*report, options.contents);
  } else {
    PrintDiffText(*report, arguments, options.contents);
  }
  const bool alike = std::all_of(report->names.begin(), report->names.end(),
                                 [](const ComparedName& one) { return one.alike(); });
  return alike ? kSuccess : kDifferent;
}

}  // namespace shardkeep::cli
