#include "tests/simulation/tier_ledger.h"

#include <stdexcept>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

namespace shardkeep {

std::shared_ptr<LevelCell> TierLedger::Began(int64_t version, int64_t parent, int launch,
                                             bool is_clean, const std::vector<int>& nodes) {
  Save& save = saves_.try_emplace(version, Save{parent, launch, is_clean, nodes}).first->second;
  return save.levels.emplace_back(std::make_shared<LevelCell>());
}

v1::Level TierLedger::LevelOf(int64_t version) const {
  v1::Level level = v1::LEVEL_UNSPECIFIED;
  for (const auto& cell : saves_.at(version).levels) level = std::max(level, cell->load());
  return level;
}

std::set<int64_t> TierLedger::Ancestry(int64_t version) const {
  std::set<int64_t> versions;
  for (; version != 0; version = saves_.at(version).parent) versions.insert(version);
  return versions;
}

int64_t TierLedger::NewestReported() const {
  for (auto it = saves_.rbegin(); it != saves_.rend(); ++it) {
    if (LevelOf(it->first) != v1::LEVEL_UNSPECIFIED) return it->first;
  }
  return 0;
}

bool TierLedger::Survives(const Save& save, const std::vector<int>& nodes) {
  const size_t count = save.nodes.size();
  for (size_t i = 0; i < count; ++i) {
    if (!absl::c_linear_search(nodes, save.nodes[i]) &&
        !absl::c_linear_search(nodes, save.nodes[(i + count / 2) % count]))
      return false;
  }
  return true;
}

void TierLedger::Launched() {
  for (const auto& [version, save] : saves_) {
    if (LevelOf(version) == v1::LEVEL_DURABLE) durable_at_launch_.insert(version);
  }
}

void TierLedger::Resumed(int64_t version, bool clean, const std::vector<int>& nodes,
                         bool were_transfers_whole) const {
  const auto promise = [&](bool kept, const std::string& breach) {
    if (!kept)
      throw std::runtime_error(absl::StrCat("the job resumed from ", version, ", ", breach));
  };
  promise(version == 0 || saves_.contains(version), "which was never saved");
  promise(version == 0 || !clean || saves_.at(version).is_clean, "which has diverged");
  // A launch that has begun to save without reporting a level may or may not have taken over the
  // run.
  const int64_t reported = NewestReported();
  std::set<int64_t> possible;
  std::set<int64_t> certain = Ancestry(reported);
  for (auto it = saves_.lower_bound(reported); it != saves_.end(); ++it) {
    const std::set<int64_t> history = Ancestry(it->first);
    possible.insert(history.begin(), history.end());
    std::erase_if(certain, [&](int64_t one) { return !history.contains(one); });
  }
  promise(version == 0 || possible.contains(version), "whose history was rolled back");

  // A copy is owed only until a later save is settled, or a later launch has gone on without it.
  bool is_superseded = !were_transfers_whole;
  const std::set<int64_t> history = Ancestry(reported);
  for (auto it = history.rbegin(); it != history.rend(); ++it) {
    const Save& save = saves_.at(*it);
    const v1::Level level = LevelOf(*it);
    if (clean && !save.is_clean) continue;
    const bool is_owed = durable_at_launch_.contains(*it) ||
                         (level == v1::LEVEL_REPLICATED && !is_superseded && Survives(save, nodes));
    promise(!is_owed || !certain.contains(*it) || version >= *it,
            absl::StrCat("although ", *it, " had reached the level ", level));
    is_superseded |= level >= v1::LEVEL_REPLICATED || save.nodes.size() == 1;
  }
}

void TierLedger::Committed(int launch) const {
  const int64_t reported = NewestReported();
  if (reported != 0 && saves_.at(reported).launch > launch) {
    throw std::runtime_error(
        absl::StrCat("launch ", launch, " has flushed after a later launch had saved"));
  }
}

}  // namespace shardkeep
