#include "client/tier/generations.h"

#include "absl/algorithm/container.h"
#include "common/tier/copy_files.h"

namespace shardkeep {

GenerationPtr Generations::Find(const std::string& id) const {
  const auto found =
      absl::c_find_if(all_, [&](const GenerationPtr& one) { return one->id() == id; });
  return found != all_.end() ? *found : nullptr;
}

GenerationPtr Generations::Newest() const {
  const auto found = std::find_if(all_.rbegin(), all_.rend(),
                                  [](const GenerationPtr& one) { return !one->path.empty(); });
  return found != all_.rend() ? *found : nullptr;
}

GenerationPtr Generations::LastClean() const {
  // A checkpoint with no level may not have been judged.
  const auto found = std::find_if(all_.rbegin(), all_.rend(), [](const GenerationPtr& one) {
    return *one->level != v1::LEVEL_UNSPECIFIED && !HasDiverged(one->commit);
  });
  return found != all_.rend() ? *found : nullptr;
}

std::vector<GenerationPtr> Generations::Unflushed() const {
  const GenerationPtr newest = Newest();
  std::vector<GenerationPtr> unflushed;
  if (newest && HasDiverged(newest->commit)) unflushed.push_back(LastClean());
  unflushed.push_back(newest);
  std::erase_if(unflushed, [](const GenerationPtr& one) { return !one || one->is_durable(); });
  return unflushed;
}

void Generations::Settle(const GenerationPtr& generation) {
  generation->is_expendable = false;
  settled_ = generation;
}

std::vector<Eviction> Generations::TakeObsolete() {
  std::vector<Eviction> evictions;
  const auto end = absl::c_find(all_, settled_);
  if (end == all_.end()) return evictions;
  // A clean checkpoint that is newer than the settled one may yet be lost, so it does not count.
  bool has_clean = !HasDiverged(settled_->commit);
  for (auto it = end; it != all_.begin();) {
    const GenerationPtr one = *--it;
    const bool is_clean = *one->level != v1::LEVEL_UNSPECIFIED && !HasDiverged(one->commit);
    if (is_clean && !has_clean && !one->is_durable()) {
      has_clean = !one->is_expendable;
      continue;
    }
    has_clean |= is_clean;
    if (one->open_flushes == 0) {
      evictions.push_back({one});
      it = all_.erase(it);
    } else if (!one->fetched.empty()) {
      evictions.push_back({one, std::exchange(one->fetched, {})});
    }
  }
  return evictions;
}

std::vector<Eviction> Generations::TakeForRoom(const Generation& wanted, bool is_last_resort) {
  std::vector<Eviction> evictions;
  std::erase_if(all_, [&](const GenerationPtr& one) {
    const bool may_go =
        one->is_expendable || (is_last_resort && (one->is_durable() || HasDiverged(one->commit)));
    if (!may_go || one.get() == &wanted || one->open_flushes > 0) return false;
    evictions.push_back({one});
    return true;
  });
  return evictions;
}

}  // namespace shardkeep
