#include "common/plan/matcher.h"

#include <algorithm>
#include <map>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/dtype.h"
#include "common/format/leaf.h"
#include "common/plan/binding.h"
#include "common/plan/dotted_matches.h"
#include "common/plan/key_mismatch.h"

namespace shardkeep {
namespace {

const v1::Table::Slot& SlotOf(const v1::Table& table, int row) {
  return table.slots(static_cast<int>(table.rows(row).slot()));
}

bool WantsNothing(const v1::Table& table, int row) {
  return SlotOf(table, row).kind() == v1::LEAF_KIND_EMPTY_MAPPING;
}

}  // namespace

Matcher::Matcher(const Checkpoint& checkpoint, const TableUsage& usage, MatchOptions options)
    : checkpoint_(checkpoint), usage_(usage), options_(options) {
  IndexEntries();
  ResolveByPath();
  ResolveByName();
  for (Resolved& table : tables_) {
    for (uint32_t row = 0; row < table.saved.size(); ++row) {
      if (table.saved[row] == kMissing) continue;
      Saved& saved = saved_[table.saved[row]];
      saved.used = true;
      if (!saved.ranges.empty()) table.per_rank_rows.push_back(row);
    }
  }
}

void Matcher::IndexEntries() {
  const v1::Structure& structure = checkpoint_.structure();
  for (uint32_t e = 0; e < static_cast<uint32_t>(structure.entries_size()); ++e) {
    const auto [known, is_new] = by_path_.try_emplace(PathKey(entry(e).leaf()), saved_.size());
    if (is_new) saved_.push_back({e});
    if (!checkpoint_.layout_of(entry(e).group()).per_rank()) continue;
    const v1::RankRanges& holders = structure.holders(static_cast<int>(entry(e).holders()));
    for (int i = 0; i < holders.bounds_size(); i += 2) {
      saved_[known->second].ranges.push_back({holders.bounds(i), holders.bounds(i + 1), e});
    }
  }
  for (Saved& saved : saved_) {
    std::stable_sort(saved.ranges.begin(), saved.ranges.end(),
                     [](const auto& a, const auto& b) { return a.first_rank < b.first_rank; });
  }
}

void Matcher::ResolveByPath() {
  for (const TableUsage::Table& used : usage_.tables) {
    std::vector<uint32_t>& saved = tables_.emplace_back().saved;
    for (int row = 0; row < used.table->rows_size(); ++row) {
      const auto found = by_path_.find(PathKey(used.table->rows(row).leaf()));
      const bool matched = found != by_path_.end() && !WantsNothing(*used.table, row);
      saved.push_back(matched ? found->second : kMissing);
      if (matched) saved_[found->second].wanted_by_path = true;
    }
  }
}

void Matcher::ResolveByName() {
  DottedMatches by_name;
  for (uint32_t s = 0; s < saved_.size(); ++s) {
    by_name.Add(FlatKey(entry(saved_[s].first_entry).leaf()), s, saved_[s].wanted_by_path);
  }
  for (size_t t = 0; t < tables_.size(); ++t) {
    const v1::Table& table = *usage_.tables[t].table;
    for (int row = 0; row < table.rows_size(); ++row) {
      if (tables_[t].saved[row] != kMissing || WantsNothing(table, row)) continue;
      tables_[t].saved[row] = by_name.Find(FlatKey(table.rows(row).leaf())).value_or(kMissing);
    }
  }
}

uint32_t Matcher::EntryFor(uint32_t saved, uint32_t rank) const {
  if (saved == kMissing) return kMissing;
  const std::vector<Saved::Range>& ranges = saved_[saved].ranges;
  if (ranges.empty()) return saved_[saved].first_entry;
  if (rank >= checkpoint_.structure().world_size()) return kNewRank;
  const auto after = std::partition_point(
      ranges.begin(), ranges.end(), [&](const auto& range) { return range.first_rank <= rank; });
  return after != ranges.begin() && after[-1].last_rank >= rank ? after[-1].entry : kMissing;
}

const Matcher::Match& Matcher::MatchTable(uint32_t table, uint32_t rank) {
  Resolved& resolved = tables_[table];
  std::vector<uint32_t> entries;
  entries.reserve(resolved.per_rank_rows.size());
  for (uint32_t row : resolved.per_rank_rows)
    entries.push_back(EntryFor(resolved.saved[row], rank));
  const auto [known, is_new] = resolved.matches.try_emplace(std::move(entries));
  if (is_new) known->second = Bind(table, rank);
  return known->second;
}

Matcher::Match Matcher::Bind(uint32_t t, uint32_t rank) {
  const v1::Table& table = *usage_.tables[t].table;
  Match match;
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> rows_of_source;
  std::vector<BoundRow> rows(table.rows_size());
  for (int row = 0; row < table.rows_size(); ++row) {
    if (WantsNothing(table, row)) continue;
    const uint32_t e = EntryFor(tables_[t].saved[row], rank);
    if (e == kNewRank) {
      ++match.new_rank_rows;
    } else if (e == kMissing) {
      AddLine(missing_, FlatKey(table.rows(row).leaf()));
    } else if (std::optional<std::string> misfit = Misfit(table, row, entry(e).group())) {
      AddLine(misfits_, *std::move(misfit));
    } else {
      found_tensor_ |= SlotOf(table, row).kind() == v1::LEAF_KIND_TENSOR;
      rows[row] = {entry(e).group(), checkpoint_.file_map().positions[e], ""};
      ++rows_of_source[{table.rows(row).slot(), entry(e).group()}];
    }
  }
  for (const auto& [key, count] : rows_of_source)
    match.sources.push_back({key.first, key.second, count});
  match.packed_binding = PackBinding(rows);
  return match;
}

std::optional<std::string> Matcher::Misfit(const v1::Table& table, int row, uint32_t g) const {
  const v1::Table::Slot& wanted = SlotOf(table, row);
  const v1::Group& group = checkpoint_.group(g);
  const Dims shape = ToDims(checkpoint_.layout_of(g).shape());
  absl::string_view reason;
  if (group.kind() == wanted.kind() && shape == ToDims(wanted.shape())) {
    if (group.dtype() == wanted.dtype()) return std::nullopt;
    const bool castable =
        IsCastable(*DTypeFromName(group.dtype())) && IsCastable(*DTypeFromName(wanted.dtype()));
    if (castable && !options_.strict_dtypes) return std::nullopt;
    reason = castable ? ", and strict_dtypes is set"
                      : ", and only float64, float32, float16 and bfloat16 are cast";
  }
  const Dims wanted_shape = ToDims(wanted.shape());
  return absl::StrCat(DescribeMisfit(FlatKey(table.rows(row).leaf()),
                                     DescribeType(group.kind(), group.dtype(), shape),
                                     DescribeType(wanted.kind(), wanted.dtype(), wanted_shape),
                                     group.kind() == wanted.kind() && shape != wanted_shape),
                      reason);
}

void Matcher::AddLine(std::vector<std::string>& list, std::string line) {
  if (listed_.insert(line).second) list.push_back(std::move(line));
}

std::vector<std::string> Matcher::Unused() const {
  std::vector<std::string> names;
  for (const Saved& saved : saved_) {
    const v1::Entry& first = entry(saved.first_entry);
    if (!saved.used && checkpoint_.group(first.group()).kind() != v1::LEAF_KIND_EMPTY_MAPPING) {
      names.push_back(EntryName(first));
    }
  }
  return names;
}

absl::Status Matcher::Verdict() const {
  if (missing_.empty() && misfits_.empty()) return absl::OkStatus();
  return JudgeKeys({missing_, Unused(), misfits_, found_tensor_}, options_.allow_partial);
}

}  // namespace shardkeep
