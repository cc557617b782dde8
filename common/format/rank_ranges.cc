#include "common/format/rank_ranges.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace shardkeep {

v1::RankRanges ToRanges(std::vector<uint32_t> ranks) {
  std::sort(ranks.begin(), ranks.end());
  v1::RankRanges ranges;
  for (uint32_t rank : ranks) {
    const int last = ranges.bounds_size() - 1;
    if (last >= 0 && rank - ranges.bounds(last) <= 1) {
      ranges.set_bounds(last, rank);
    } else {
      ranges.add_bounds(rank);
      ranges.add_bounds(rank);
    }
  }
  return ranges;
}

bool ValidRanges(const v1::RankRanges& ranges, uint32_t world_size) {
  if (ranges.bounds_size() % 2 != 0) return false;
  uint32_t next = 0;
  for (int i = 0; i < ranges.bounds_size(); i += 2) {
    const uint32_t last = ranges.bounds(i + 1);
    if (ranges.bounds(i) < next || last < ranges.bounds(i) || last >= world_size) return false;
    next = last + 1;
  }
  return true;
}

std::vector<int> Expand(const v1::RankRanges& ranges) {
  std::vector<int> ranks;
  for (int i = 0; i < ranges.bounds_size(); i += 2) {
    for (uint32_t rank = ranges.bounds(i); rank <= ranges.bounds(i + 1); ++rank) {
      ranks.push_back(static_cast<int>(rank));
    }
  }
  return ranks;
}

std::string FormatRanges(const v1::RankRanges& ranges) {
  constexpr int kShownRanges = 32;
  std::string text;
  uint32_t left_out = 0;
  for (int i = 0; i < ranges.bounds_size(); i += 2) {
    const uint32_t first = ranges.bounds(i);
    const uint32_t last = ranges.bounds(i + 1);
    if (i >= 2 * kShownRanges) {
      left_out += last - first + 1;
      continue;
    }
    absl::StrAppend(&text, i > 0 ? ", " : "", first);
    if (last > first) absl::StrAppend(&text, "-", last);
  }
  if (left_out > 0) absl::StrAppend(&text, " and ", left_out, " more");
  return text;
}

std::string NameRanks(std::vector<uint32_t> ranks) {
  const v1::RankRanges ranges = ToRanges(std::move(ranks));
  const bool one = ranges.bounds_size() == 2 && ranges.bounds(0) == ranges.bounds(1);
  return absl::StrCat(one ? "rank " : "ranks ", FormatRanges(ranges));
}

}  // namespace shardkeep
