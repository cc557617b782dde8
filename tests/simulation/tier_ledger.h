// The oracle of the memory tier's simulation. A call throws runtime_error if it shows that a
// promise was broken.
#ifndef SHARDKEEP_TESTS_SIMULATION_TIER_LEDGER_H_
#define SHARDKEEP_TESTS_SIMULATION_TIER_LEDGER_H_

#include <map>
#include <set>
#include <vector>

#include "client/tier/generations.h"

namespace shardkeep {

// A state is named by its version, which is never 0 and grows with time. A node is named by a
// number that no other has had, so a node that comes back empty is a new one.
class TierLedger {
 public:
  // Records that a launch on `nodes`, in the order of their lowest ranks, has begun to save a state
  // that follows `parent`. Returns the cell for one rank's level.
  std::shared_ptr<LevelCell> Began(int64_t version, int64_t parent, int launch, bool is_clean,
                                   const std::vector<int>& nodes);

  // Records that a launch starts. It need not see what an earlier launch flushes after this.
  void Launched();
  // Checks a resume on `nodes`, which has given `version`, or 0 for a new run. If
  // `were_transfers_whole` is false, the ranks may have had to pass over copies.
  void Resumed(int64_t version, bool clean, const std::vector<int>& nodes,
               bool were_transfers_whole) const;
  // Checks a commit in the store by `launch`.
  void Committed(int launch) const;

  v1::Level LevelOf(int64_t version) const;

 private:
  struct Save {
    int64_t parent;
    int launch;
    bool is_clean;
    std::vector<int> nodes;
    std::vector<std::shared_ptr<LevelCell>> levels = {};
  };

  std::set<int64_t> Ancestry(int64_t version) const;
  // Returns the newest state that any rank has reported at any level, or 0.
  int64_t NewestReported() const;
  static bool Survives(const Save& save, const std::vector<int>& nodes);

  std::map<int64_t, Save> saves_;
  std::set<int64_t> durable_at_launch_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SIMULATION_TIER_LEDGER_H_
