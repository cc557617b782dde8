// Learns which tensors do not change from save to save. Those *steady* tensors get files of their
// own, which later saves reuse. A wrong guess costs time and never correctness, because a file is
// reused only if its hash is unchanged.
#ifndef SHARDKEEP_COMMON_PLAN_STEADINESS_H_
#define SHARDKEEP_COMMON_PLAN_STEADINESS_H_

#include <map>
#include <string>
#include <vector>

#include "common/format/file_map.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

// The value 0, which the map leaves out, means that a tensor changes, and 1 that it is steady. A
// higher value counts down the unchanged saves that a tensor needs before it is steady again.
// Without that wait, a tensor that changes now and then would have all steady files rewritten each
// time.
class Steadiness {
 public:
  Steadiness() = default;
  explicit Steadiness(const v1::Manifest& manifest);

  bool IsSteady(const v1::Leaf& leaf) const;
  // Returns a text that is equal for two objects that give the same plans.
  std::string PlanKey() const;

  // Returns Manifest.steadiness for a save that was planned with this object. `manifest` must have
  // its structure, files and commit.
  std::string After(const v1::Manifest& manifest, const FileMap& map,
                    const std::vector<v1::ChangeReport>& reports, uint64_t min_reused_bytes) const;

 private:
  char ValueOf(const v1::Leaf& leaf) const;

  // The keys are encoded leaves.
  std::map<std::string, char> values_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_STEADINESS_H_
