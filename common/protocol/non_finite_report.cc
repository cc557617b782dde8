#include "common/protocol/non_finite_report.h"

#include <algorithm>
#include <bit>
#include <map>

#include "common/base/status.h"

namespace shardkeep {
namespace {

// The ranks of a job share a budget of kReportedCounts counts, but each rank may send at least
// kReportedCountsPerRank.
constexpr size_t kReportedCounts = 1 << 22;
constexpr size_t kReportedCountsPerRank = 256;

struct Tally {
  NonFinite counts;
  uint32_t rank = 0;
  uint32_t rank_count = 0;
  uint32_t last_rank = UINT32_MAX;

  void Add(uint32_t from, bool is_nan, uint64_t count) {
    if (rank_count == 0 || (is_nan && counts.nans == 0)) rank = from;
    if (std::exchange(last_rank, from) != from) ++rank_count;
    (is_nan ? counts.nans : counts.infinities) += count;
  }
};

}  // namespace

v1::NonFiniteReport ReportNonFinite(const std::vector<NonFiniteEntry>& found, uint32_t world_size) {
  // The counts, keyed by group and by the position of the bit in NonFiniteReport.Group.bits.
  std::map<std::pair<uint32_t, uint32_t>, uint64_t> counts;
  for (const auto& [group, position, in_box] : found) {
    if (in_box.nans > 0) counts[{group, 2 * position}] += in_box.nans;
    if (in_box.infinities > 0) counts[{group, 2 * position + 1}] += in_box.infinities;
  }
  size_t room = std::max(kReportedCounts / world_size, kReportedCountsPerRank);
  v1::NonFiniteReport report;
  v1::NonFiniteReport::Group* current = nullptr;
  for (const auto& [place, count] : counts) {
    const auto [group, bit] = place;
    if (current == nullptr || current->group() != group) {
      current = report.add_groups();
      current->set_group(group);
    }
    std::string& bits = *current->mutable_bits();
    bits.resize(bit / 8 + 1);
    bits.back() = static_cast<char>(bits.back() | 1 << bit % 8);
    if (room == 0) continue;
    --room;
    current->add_counts(count);
  }
  return report;
}

absl::Status MergeNonFinite(const std::vector<v1::NonFiniteReport>& by_rank, const FileMap& map,
                            v1::Manifest& manifest) {
  // Indexed by group and then by position. The list is empty for a group that no rank reports.
  std::vector<std::vector<Tally>> tallies(map.entry_counts.size());
  for (uint32_t rank = 0; rank < by_rank.size(); ++rank) {
    for (const v1::NonFiniteReport::Group& group : by_rank[rank].groups()) {
      if (group.group() >= tallies.size())
        return Invalid("it has NaNs in a group that is not there");
      std::vector<Tally>& entries = tallies[group.group()];
      entries.resize(map.entry_counts[group.group()]);
      auto count = group.counts().begin();
      for (size_t byte = 0; byte < group.bits().size(); ++byte) {
        for (unsigned bits = static_cast<uint8_t>(group.bits()[byte]); bits != 0;
             bits &= bits - 1) {
          const size_t bit = 8 * byte + std::countr_zero(bits);
          if (bit / 2 >= entries.size())
            return Invalid("it has NaNs in an entry that is not there");
          entries[bit / 2].Add(rank, bit % 2 == 0, count != group.counts().end() ? *count++ : 1);
        }
      }
    }
  }
  for (int e = 0; e < manifest.structure().entries_size(); ++e) {
    const std::vector<Tally>& entries = tallies[manifest.structure().entries(e).group()];
    if (entries.empty() || entries[map.positions[e]].rank_count == 0) continue;
    const Tally& tally = entries[map.positions[e]];
    v1::NonFiniteTensor& tensor = *manifest.add_non_finite();
    tensor.set_entry(e);
    tensor.set_nans(tally.counts.nans);
    tensor.set_infinities(tally.counts.infinities);
    tensor.set_rank(tally.rank);
    tensor.set_rank_count(tally.rank_count);
  }
  return absl::OkStatus();
}

}  // namespace shardkeep
