// The states of a simulated job's ranks: their plans and reports, with no tensor data.
#ifndef SHARDKEEP_TESTS_BENCH_SIMULATED_STATE_H_
#define SHARDKEEP_TESTS_BENCH_SIMULATED_STATE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/io/pipeline.h"
#include "client/state/flat_state.h"
#include "common/plan/binding.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

struct Workload {
  // The names and shapes of float32 tensors. Tensors with no dimensions are replicated.
  std::vector<std::pair<std::string, Dims>> shapes;
  // If true, tensors are cut in two dimensions, each in its own way. Otherwise they are cut into
  // rows, and each rank also has a data loader's position under a key of its own, as in
  // python_rank.py.
  bool uneven = false;
};

class SimulatedStates {
 public:
  // Rank r holds shard r % `shards`.
  SimulatedStates(Workload workload, int shards, int ranks);

  int ranks() const { return static_cast<int>(plans_.size()); }
  const std::shared_ptr<const EncodedPlan>& plan(int rank) const { return plans_[rank]; }
  // For a load, each rank also offers to share its reads, as if each node had eight ranks.
  const std::shared_ptr<const EncodedPlan>& load_plan(int rank) const { return load_plans_[rank]; }

  // These return what the rank reports once it has carried out `plan`.
  std::vector<v1::ShardFile> FilesOf(int rank, const v1::SavePlan& plan);
  const v1::Replicas& ReplicasOf(int rank, const v1::SavePlan& plan);

 private:
  struct Group {
    Dims shape;
    bool is_value = false;
    uint64_t entries = 0;
  };

  Box BoxOf(const Dims& shape, int rank) const;
  FlatState Flatten(int rank, bool with_tensors) const;
  // Turns `flat_` into the flat state of `rank`. Flattening each rank's state anew would take
  // minutes.
  void Become(int rank);
  const std::map<uint32_t, Group>& GroupsOf(const EncodedPlan::Table& table,
                                            const std::string& binding);

  const Workload workload_;
  const int shards_;
  FlatState flat_;
  std::vector<std::shared_ptr<const EncodedPlan>> plans_, load_plans_;
  std::map<std::string, std::map<uint32_t, Group>> groups_;
  std::map<std::string, v1::Replicas> replicas_;
  const std::unique_ptr<Pipeline> pipeline_ = Pipeline::Create({1, 1 << 20}).value();
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_BENCH_SIMULATED_STATE_H_
