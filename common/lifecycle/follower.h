// Takes the new checkpoints of a run one by one, and keeps the retention rules from removing them.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_FOLLOWER_H_
#define SHARDKEEP_COMMON_LIFECYCLE_FOLLOWER_H_

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/lifecycle/held_lease.h"
#include "common/lifecycle/listing.h"

namespace shardkeep {

// Only one thread at a time may use a Follower.
class Follower {
 public:
  struct Options {
    // If set, the follower also takes the existing checkpoints whose step is higher than this.
    std::optional<int64_t> after_step;
    // The follower protects this many of the newest checkpoints that it has not taken yet.
    uint32_t max_waiting = 0;
    absl::Duration lease;
  };
  struct Taken {
    Listed checkpoint;
    // False if the checkpoint has no lease, because this process cannot write to its folder.
    bool is_protected = false;
  };

  // `store` must outlive the follower. Returns InvalidArgument if `run` is itself a checkpoint.
  static absl::StatusOr<Follower> Start(CheckpointStore& store, absl::string_view run,
                                        const Options& options);

  // Releases the checkpoint that was taken last, and takes the oldest checkpoint that is waiting.
  // Returns nothing if none is waiting.
  absl::StatusOr<std::optional<Taken>> Next();

  // Returns false if the waiting checkpoints have no lease, because this process cannot write to
  // the run.
  bool protects_waiting() const { return waiting_ != nullptr; }

 private:
  Follower(CheckpointStore& store, std::string run, const Options& options)
      : store_(&store), run_(std::move(run)), options_(options) {}

  // Lists the run again, and returns the checkpoints that are waiting, the oldest first.
  absl::StatusOr<std::vector<const Listed*>> ListWaiting();

  CheckpointStore* store_;
  std::string run_;
  Options options_;
  std::vector<Listed> listing_;
  // The ids of the run's checkpoints that the follower has taken or skipped.
  std::set<std::string> done_;
  std::unique_ptr<Lease> waiting_;
  std::unique_ptr<Lease> in_hand_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_FOLLOWER_H_
