// Collectives that exchange small values among a job's ranks through the coordinator, not through
// NCCL.
#ifndef SHARDKEEP_COLLECTIVES_H_
#define SHARDKEEP_COLLECTIVES_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/state.h"

namespace shardkeep {

class Rank;

// Get a Collectives from Client::collectives(). It is valid for as long as that client is. All
// ranks must make these calls, and the client's other calls, in the same order. A collective does
// not wait for a pending asynchronous save.
//
// A value is a State that contains no tensor and no per-rank mark. If a collective fails, all ranks
// get the same error, and FailuresOf lists every rank that caused it. Besides the error of a
// function that you pass in, any collective can return:
//   InvalidArgument:   the ranks called different operations, or named different roots.
//   DeadlineExceeded:  ranks are missing or silent; the message names them.
//   ResourceExhausted: a rank gave over 16 MiB, or all ranks together would get over 1 GiB.
class Collectives {
 public:
  // Creates collectives for a single process that has no coordinator.
  Collectives() = default;

  using Values = std::vector<State>;
  using Compute = std::function<absl::StatusOr<State>()>;

  absl::Status Barrier();
  // Returns the root's `value` on every rank. The other ranks' `value` is ignored.
  absl::StatusOr<State> Broadcast(const State& value, int root = 0);
  // On the root, returns every rank's value, indexed by rank. On the other ranks, returns an empty
  // list. AllGather returns the whole list on every rank.
  absl::StatusOr<Values> Gather(const State& value, int root = 0);
  absl::StatusOr<Values> AllGather(const State& value);
  // Returns the root's `values[r]` on rank r. The root must give one value for each rank.
  absl::StatusOr<State> Scatter(const Values& values, int root = 0);

  // These variants compute their values inside the operation, so that an error from `compute` on
  // one rank reaches all ranks. BroadcastFrom and ScatterFrom call `compute` only on the root.
  absl::StatusOr<State> BroadcastFrom(const Compute& compute, int root = 0);
  absl::StatusOr<Values> GatherFrom(const Compute& compute, int root = 0);
  absl::StatusOr<Values> AllGatherFrom(const Compute& compute);
  absl::StatusOr<State> ScatterFrom(const std::function<absl::StatusOr<Values>()>& compute,
                                    int root = 0);

  // Each rank computes a value. If no rank fails, the root calls `reduce` with all the values. For
  // AllReduce, `reduce` returns one result that every rank gets. For ReduceScatter, it returns one
  // result for each rank.
  absl::StatusOr<State> AllReduce(const Compute& compute,
                                  const std::function<absl::StatusOr<State>(Values)>& reduce,
                                  int root = 0);
  absl::StatusOr<State> ReduceScatter(const Compute& compute,
                                      const std::function<absl::StatusOr<Values>(Values)>& reduce,
                                      int root = 0);

  // Checks that all ranks give the same keys, in any order. If they do not, returns
  // FailedPrecondition with a message that names each key and the ranks that lack it.
  absl::Status CheckSameKeys(const std::vector<Key>& keys);

 private:
  friend class Rank;
  explicit Collectives(Rank* rank) : rank_(rank) {}

  Rank* rank_ = nullptr;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COLLECTIVES_H_
