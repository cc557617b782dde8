// The options of a load that LoadLatest and the Python package use, and that are not public.
#ifndef SHARDKEEP_CLIENT_LOAD_LOAD_EXTRAS_H_
#define SHARDKEEP_CLIENT_LOAD_LOAD_EXTRAS_H_

#include <functional>
#include <memory>

#include "client/load/saved_tree.h"

namespace shardkeep {

enum class OnDamage {
  kOnlyFail,
  // The rank that finds wrong bytes also marks the version that it read, so that the retention
  // does not count on it.
  kMark,
};

struct LoadExtras {
  OnDamage on_damage = OnDamage::kOnlyFail;
  // Optional, in place of LoadOptions::build_target: its cost follows what it looks up, and not the
  // size of the checkpoint. The tree may be kept, but can fetch no more parts after the call.
  std::function<absl::Status(const std::shared_ptr<SavedTree>&, State& target)> build_target =
      nullptr;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_LOAD_EXTRAS_H_
