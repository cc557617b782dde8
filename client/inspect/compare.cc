#include "shardkeep/compare.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/inspect/compare_numbers.h"
#include "client/inspect/content_reader.h"
#include "client/inspect/selection.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/open_store.h"

namespace shardkeep {
namespace {

// The entries that one checkpoint has under a name. There are several if the per-rank parts of
// different ranks differ in type.
using Namesakes = std::vector<const Entry*>;
using EntriesByName = std::map<std::string, std::array<Namesakes, 2>>;

absl::StatusOr<EntriesByName> MatchNames(const std::array<Metadata, 2>& trees,
                                         const CompareOptions& options) {
  EntriesByName by_name;
  for (size_t side = 0; side < 2; ++side) {
    const Metadata& tree = trees[side];
    const std::string own(absl::StripSuffix(side == 0 ? options.a_prefix : options.b_prefix, "."));
    if (!own.empty()) {
      SK_RETURN_IF_ERROR(Annotate(SelectEntries(tree, {own}).status(), Printable(tree.info.path)));
    }
    for (const Entry& entry : tree.entries) {
      if (!IsUnderKey(entry.name, own)) continue;
      const std::string name =
          own.empty() ? entry.name : entry.name.substr(std::min(own.size() + 1, entry.name.size()));
      by_name[name][side].push_back(&entry);
    }
  }
  if (options.prefixes.empty()) return by_name;
  EntriesByName selected;
  for (const std::string& prefix : options.prefixes) {
    bool matched = false;
    for (const auto& named : by_name) {
      if (!IsUnderKey(named.first, prefix)) continue;
      selected.insert(named);
      matched = true;
    }
    if (!matched) return Invalid("no key of either checkpoint is ", Quoted(prefix), " or under it");
  }
  return selected;
}

std::optional<std::string> TypeText(const Namesakes& entries) {
  if (entries.empty()) return std::nullopt;
  std::set<std::string> types;
  for (const Entry* entry : entries) {
    std::string type = entry->kind == Entry::Kind::kValue ? "value" : "empty mapping";
    if (entry->kind == Entry::Kind::kTensor) {
      type = absl::StrCat(DTypeName(entry->dtype), " ", ToString(entry->shape));
    }
    types.insert(entry->per_rank ? type + " per rank" : type);
  }
  return absl::StrJoin(types, " or ");
}

bool CanBePaired(const Entry& a, const Entry& b) {
  return a.kind == b.kind && a.shape == b.shape && AreComparable(a.dtype, b.dtype);
}

// A name that is per-rank in both checkpoints.
struct PerRankName {
  const std::array<Namesakes, 2>* entries;
  ContentComparison* result;
};

// Compares each of `rank`'s parts in one checkpoint with the same rank's part in the other.
absl::Status CompareRank(const std::array<Metadata, 2>& trees,
                         const std::vector<PerRankName>& names, int rank, ContentReader& reader) {
  std::vector<EntryPair> pairs;
  std::vector<uint64_t> differing_before;
  for (const PerRankName& name : names) {
    const auto saved_in = [&](size_t side) -> const Entry* {
      for (const Entry* entry : (*name.entries)[side]) {
        if (trees[side].HeldBy(*entry, rank)) return entry;
      }
      return nullptr;
    };
    const Entry* a = saved_in(0);
    const Entry* b = saved_in(1);
    if (a == nullptr || b == nullptr) {
      if (a != b) name.result->unmatched_ranks.push_back(rank);
    } else if (!CanBePaired(*a, *b)) {
      name.result->differing_ranks.push_back(rank);
    } else if (a->kind != Entry::Kind::kEmptyMapping) {
      pairs.push_back({{a, b}, name.result});
      differing_before.push_back(name.result->differing_elements);
    }
  }
  SK_RETURN_IF_ERROR(reader.ComparePairs(pairs, rank));
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto& [entries, result] = pairs[i];
    if (result->differing_elements > differing_before[i] ||
        entries[0]->dtype != entries[1]->dtype) {
      result->differing_ranks.push_back(rank);
    }
  }
  return absl::OkStatus();
}

// `names` must have one element for each element of `by_name`, in the same order.
absl::Status CompareContents(const std::array<Metadata, 2>& trees, const EntriesByName& by_name,
                             ContentReader& reader, std::vector<ComparedName>& names) {
  std::vector<EntryPair> shared;
  std::vector<PerRankName> per_rank;
  auto compared = names.begin();
  for (const auto& [name, sides] : by_name) {
    std::optional<ContentComparison>& contents = (compared++)->contents;
    if (sides[0].empty() || sides[1].empty()) continue;
    const Entry& a = *sides[0][0];
    const Entry& b = *sides[1][0];
    if (a.per_rank && b.per_rank) {
      per_rank.push_back({&sides, &contents.emplace()});
    } else if (!a.per_rank && !b.per_rank && CanBePaired(a, b)) {
      ContentComparison& result = contents.emplace();
      if (a.kind != Entry::Kind::kEmptyMapping) shared.push_back({{&a, &b}, &result});
    }
  }
  SK_RETURN_IF_ERROR(reader.ComparePairs(std::move(shared), 0));
  const int world_size = std::max(trees[0].info.world_size, trees[1].info.world_size);
  for (int rank = 0; rank < world_size; ++rank) {
    SK_RETURN_IF_ERROR(CompareRank(trees, per_rank, rank, reader));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CompareReport> Compare(absl::string_view a, absl::string_view b,
                                      const CompareOptions& options) {
  SK_ASSIGN_OR_RETURN(LocalLoader first, LocalLoader::Open(StoreFor(a), a, options.io));
  SK_ASSIGN_OR_RETURN(LocalLoader second, LocalLoader::Open(StoreFor(b), b, options.io));
  const std::array<Metadata, 2> trees = {first.Tree(), second.Tree()};
  SK_ASSIGN_OR_RETURN(const EntriesByName by_name, MatchNames(trees, options));
  CompareReport report{trees[0].info, trees[1].info};
  for (const auto& [name, sides] : by_name) {
    report.names.push_back({name, TypeText(sides[0]), TypeText(sides[1])});
  }
  if (!options.contents) return report;
  ContentReader reader(first, second);
  SK_RETURN_IF_ERROR(
      Guarded([&] { return CompareContents(trees, by_name, reader, report.names); }));
  report.bytes_read = reader.bytes_read();
  return report;
}

}  // namespace shardkeep
