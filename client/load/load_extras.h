// The options of a load that LoadLatest and the Python package use, and that are not public.
#ifndef SHARDKEEP_CLIENT_LOAD_LOAD_EXTRAS_H_
#define SHARDKEEP_CLIENT_LOAD_LOAD_EXTRAS_H_

namespace shardkeep {

enum class OnDamage {
  kOnlyFail,
  // The rank that finds wrong bytes also marks the version that it read, so that the retention
  // does not count on it.
  kLeaveNote,
};

struct LoadExtras {
  OnDamage on_damage = OnDamage::kOnlyFail;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_LOAD_EXTRAS_H_
