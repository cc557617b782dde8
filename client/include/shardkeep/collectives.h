// Agreeing on small values among a job's ranks, through the coordinator and not through NCCL.
#ifndef SHARDKEEP_COLLECTIVES_H_
#define SHARDKEEP_COLLECTIVES_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/state.h"

namespace shardkeep {

class Rank;

// From Client::collectives(), and valid while that client is. These count among the calls that all
// ranks must make in the same order, but do not wait for a pending save.
//
// A value is a State with no tensor and no per-rank mark. All ranks get the same error, and
// FailuresOf gives every rank that caused it. Besides a function's own error:
//   InvalidArgument:   the ranks called different operations, or named different roots.
//   DeadlineExceeded:  ranks are missing or silent; the message names them.
//   ResourceExhausted: a rank gave over 16 MiB, or all ranks together would get over 1 GiB.
class Collectives {
 public:
  // For a lone process with no coordinator.
  Collectives() = default;

  using Values = std::vector<State>;
  using Compute = std::function<absl::StatusOr<State>()>;

  absl::Status Barrier();
  // Only the root's `value` is used.
  absl::StatusOr<State> Broadcast(const State& value, int root = 0);
  // By rank. Empty on all but the root.
  absl::StatusOr<Values> Gather(const State& value, int root = 0);
  absl::StatusOr<Values> AllGather(const State& value);
  // The root gives one value for each rank.
  absl::StatusOr<State> Scatter(const Values& values, int root = 0);

  // The same, with values that are computed within the operation, so that a failure reaches all.
  // Broadcast and Scatter compute on the root alone.
  absl::StatusOr<State> BroadcastFrom(const Compute& compute, int root = 0);
  absl::StatusOr<Values> GatherFrom(const Compute& compute, int root = 0);
  absl::StatusOr<Values> AllGatherFrom(const Compute& compute);
  absl::StatusOr<State> ScatterFrom(const std::function<absl::StatusOr<Values>()>& compute,
                                    int root = 0);

  // Each rank computes a value. Unless one fails, the root reduces them: to one result for all, or
  // to one for each rank.
  absl::StatusOr<State> AllReduce(const Compute& compute,
                                  const std::function<absl::StatusOr<State>(Values)>& reduce,
                                  int root = 0);
  absl::StatusOr<State> ReduceScatter(const Compute& compute,
                                      const std::function<absl::StatusOr<Values>(Values)>& reduce,
                                      int root = 0);

  // FailedPrecondition, naming each key and the ranks that lack it, unless all ranks give the same
  // keys, in any order.
  absl::Status CheckSameKeys(const std::vector<Key>& keys);

 private:
  friend class Rank;
  explicit Collectives(Rank* rank) : rank_(rank) {}

  Rank* rank_ = nullptr;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COLLECTIVES_H_
