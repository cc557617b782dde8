// The options of a load that LoadLatest and the Python package use, and that are not public.
#ifndef SHARDKEEP_CLIENT_LOAD_LOAD_EXTRAS_H_
#define SHARDKEEP_CLIENT_LOAD_LOAD_EXTRAS_H_

#include <functional>
#include <memory>

#include "client/load/saved_tree.h"

namespace shardkeep {

class CopyReads;

enum class OnDamage {
  kOnlyFail,
  // The rank that finds wrong bytes also marks the version that it read as damaged, so that the
  // retention rules do not rely on it.
  kMark,
};

struct LoadExtras {
  OnDamage on_damage = OnDamage::kOnlyFail;
  // An optional replacement for LoadOptions::build_target, whose cost depends on what it looks up
  // and not on the size of the checkpoint. The function may keep the tree, but the tree cannot
  // fetch more parts after the function has returned.
  std::function<absl::Status(const std::shared_ptr<SavedTree>&, State& target)> build_target =
      nullptr;
  // If this is set, the checkpoint is loaded from the memory tier.
  CopyReads* copies = nullptr;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_LOAD_EXTRAS_H_
