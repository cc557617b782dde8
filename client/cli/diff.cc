#include <iostream>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "client/cli/output.h"
#include "common/base/text.h"

namespace shardkeep::cli {
namespace {

// By name. Per-rank entries can have several types under one.
using Types = std::map<std::string, std::set<std::string>>;

Types TypesOf(const Metadata& metadata) {
  Types types;
  for (const Entry& entry : metadata.entries) {
    std::string type = entry.kind == Entry::Kind::kValue ? "value" : "empty mapping";
    if (entry.kind == Entry::Kind::kTensor) {
      type = absl::StrCat(DTypeName(entry.dtype), " [", absl::StrJoin(entry.shape, ", "), "]");
    }
    types[entry.name].insert(entry.per_rank ? type + " per rank" : type);
  }
  return types;
}

// Null if there is no such name.
Json TypeIn(const Types& types, const std::string& name) {
  const auto found = types.find(name);
  return found == types.end() ? Json() : Json(absl::StrJoin(found->second, " or "));
}

}  // namespace

ExitCode RunDiff(const Arguments& arguments) {
  const absl::StatusOr<Metadata> first = ReadMetadata(arguments.path);
  if (!first.ok()) return PrintError(first.status());
  const absl::StatusOr<Metadata> second = ReadMetadata(arguments.other_path);
  if (!second.ok()) return PrintError(second.status());
  const Types a = TypesOf(*first);
  const Types b = TypesOf(*second);
  Types both = a;
  both.insert(b.begin(), b.end());

  Json differences = Json::array();
  std::vector<std::vector<std::string>> rows = {{"NAME", arguments.path, arguments.other_path}};
  for (const auto& [name, type] : both) {
    const Json in_a = TypeIn(a, name);
    const Json in_b = TypeIn(b, name);
    if (in_a == in_b) continue;
    differences.push_back({{"name", name}, {"a", in_a}, {"b", in_b}});
    rows.push_back({name, in_a.is_null() ? "-" : in_a, in_b.is_null() ? "-" : in_b});
  }
  const size_t alike = both.size() - differences.size();
  if (arguments.json) {
    PrintJson({{"a", ToJson(first->info)},
               {"b", ToJson(second->info)},
               {"alike", alike},
               {"differences", differences}});
  } else {
    if (!differences.empty()) PrintTable(rows);
    std::cout << Counted(differences.size(), "difference") << " in names, dtypes and shapes; "
              << alike << " alike\n";
  }
  return differences.empty() ? kSuccess : kDifferent;
}

}  // namespace shardkeep::cli
