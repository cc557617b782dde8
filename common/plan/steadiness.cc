#include "common/plan/steadiness.h"

#include <algorithm>

#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/leaf.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

constexpr char kChanging = 0;
constexpr char kSteady = 1;
constexpr char kJustChanged = 17;
// Counters and learning rates change rarely but surely, and cost nothing to write.
constexpr uint64_t kLargestCounterBytes = 256;
// Tensors become steady only if that spares this part of what a save writes, and if it repays the
// rewriting of the steady files within this many saves.
constexpr uint64_t kLeastGain = 20;
constexpr uint64_t kSavesToRepay = 16;

enum class Seen : char { kNothing, kUnchanged, kChanged };

// Returns what the ranks have seen, by group and position.
std::vector<std::vector<Seen>> MergeChanges(const std::vector<v1::ChangeReport>& reports,
                                            const FileMap& map) {
  std::vector<std::vector<Seen>> seen(map.entry_counts.size());
  // Most ranks say the same of a group as the rank before them.
  std::vector<absl::Span<const uint32_t>> last_runs(seen.size());
  for (const v1::ChangeReport& report : reports) {
    for (const v1::ChangeReport::Group& group : report.groups()) {
      if (group.group() >= seen.size()) continue;
      const absl::Span<const uint32_t> runs = group.runs();
      if (std::exchange(last_runs[group.group()], runs) == runs) continue;
      std::vector<Seen>& entries = seen[group.group()];
      entries.resize(map.entry_counts[group.group()]);
      size_t next = 0;
      for (size_t run = 0; run < runs.size(); ++run) {
        for (const size_t end = std::min(next + runs[run], entries.size()); next < end; ++next) {
          entries[next] = std::max(entries[next], run % 2 == 0 ? Seen::kUnchanged : Seen::kChanged);
        }
      }
    }
  }
  return seen;
}

}  // namespace

Steadiness::Steadiness(const v1::Manifest& manifest) {
  const std::string& values = manifest.steadiness();
  if (std::ssize(values) != manifest.structure().entries_size()) return;
  for (int e = 0; e < std::ssize(values); ++e) {
    if (values[e] > kChanging)
      values_[manifest.structure().entries(e).leaf().SerializeAsString()] = values[e];
  }
}

char Steadiness::ValueOf(const v1::Leaf& leaf) const {
  if (values_.empty()) return kChanging;
  const auto found = values_.find(leaf.SerializeAsString());
  return found != values_.end() ? found->second : kChanging;
}

bool Steadiness::IsSteady(const v1::Leaf& leaf) const { return ValueOf(leaf) == kSteady; }

std::string Steadiness::PlanKey() const {
  std::string leaves;
  for (const auto& [leaf, value] : values_) {
    if (value == kSteady) leaves += leaf;
  }
  return Fingerprint(leaves);
}

std::string Steadiness::After(const v1::Manifest& manifest, const FileMap& map,
                              const std::vector<v1::ChangeReport>& reports,
                              uint64_t min_reused_bytes) const {
  const v1::Structure& structure = manifest.structure();
  const std::vector<std::vector<Seen>> seen = MergeChanges(reports, map);
  std::string values(structure.entries_size(), kChanging);
  std::vector<int> joining;
  uint64_t joining_bytes = 0;
  uint64_t steady_bytes = 0;
  bool some_leave = false;
  for (int e = 0; e < structure.entries_size(); ++e) {
    const v1::Entry& entry = structure.entries(e);
    const v1::Group& group = structure.groups(static_cast<int>(entry.group()));
    if (entry.same_as() != 0 || group.kind() != v1::LEAF_KIND_TENSOR) continue;
    const uint64_t bytes =
        LeafElementBytes(group.dtype()) *
        Volume(ToDims(structure.layouts(static_cast<int>(group.layout())).shape()));
    if (bytes <= std::min(kLargestCounterBytes, min_reused_bytes - 1)) continue;
    const Seen now =
        seen[entry.group()].empty() ? Seen::kNothing : seen[entry.group()][map.positions[e]];
    char& value = values[e] = ValueOf(entry.leaf());
    if (now == Seen::kChanged && value != kChanging) {
      some_leave |= value == kSteady;
      value = kJustChanged;
    } else if (value == kSteady) {
      steady_bytes += bytes;
    } else if (now == Seen::kUnchanged && value > kSteady + 1) {
      --value;
    } else if (now == Seen::kUnchanged) {
      joining.push_back(e);
      joining_bytes += bytes;
    }
  }
  // Tensors in a file that is reused as it is gain nothing by moving.
  const uint64_t written_bytes = TotalFileBytes(manifest) - manifest.commit().reused_bytes();
  const uint64_t gain = std::min(joining_bytes, written_bytes);
  if (gain + steady_bytes >= min_reused_bytes && gain * kLeastGain >= written_bytes &&
      (some_leave || gain * kSavesToRepay >= steady_bytes)) {
    for (const int e : joining) values[e] = kSteady;
  }
  return values.find_first_not_of(kChanging) == std::string::npos ? "" : values;
}

}  // namespace shardkeep
