// Takes the new checkpoints of a run one by one, and keeps the retention from removing them.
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

// For one thread at a time.
class Follower {
 public:
  struct Options {
    // Also take the checkpoints that are there already, if their step is higher than this.
    std::optional<int64_t> after_step;
    // So many of the newest checkpoints that it has not taken are protected.
    uint32_t max_waiting = 0;
    absl::Duration lease;
  };
  struct Taken {
    Listed checkpoint;
    // False if this process cannot write to the checkpoint's folder.
    bool is_protected = false;
  };

  // `store` must outlive it. InvalidArgument if `run` is itself a checkpoint.
  static absl::StatusOr<Follower> Start(CheckpointStore& store, absl::string_view run,
                                        const Options& options);

  // Lets go of the checkpoint in hand, and takes the oldest that is waiting. Empty if none is.
  absl::StatusOr<std::optional<Taken>> Next();

  // False if this process cannot write to the run.
  bool protects_waiting() const { return waiting_ != nullptr; }

 private:
  Follower(CheckpointStore& store, std::string run, const Options& options)
      : store_(&store), run_(std::move(run)), options_(options) {}

  // Lists the run again, and returns what is waiting, the oldest first.
  absl::StatusOr<std::vector<const Listed*>> ListWaiting();

  CheckpointStore* store_;
  std::string run_;
  Options options_;
  std::vector<Listed> listing_;
  // The ids of the checkpoints in the run that it has taken or passed over.
  std::set<std::string> done_;
  std::unique_ptr<Lease> waiting_;
  std::unique_ptr<Lease> in_hand_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_FOLLOWER_H_
