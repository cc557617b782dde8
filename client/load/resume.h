// Resumes a job from the latest checkpoint of a run that can be loaded. Client::LoadLatest and
// Python's load_latest both come here, and differ only in how they load one checkpoint.
#ifndef SHARDKEEP_CLIENT_LOAD_RESUME_H_
#define SHARDKEEP_CLIENT_LOAD_RESUME_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/lifecycle/listing.h"
#include "common/store/open_store.h"
#include "shardkeep/client.h"

namespace shardkeep {

// The steps of a resume that depend on the caller's kind of target.
struct ResumeSteps {
  // Runs on rank 0 before it first lists the run, so that a pending save can end.
  std::function<absl::Status()> before_listing = absl::OkStatus;
  // Loads the checkpoint at `path` together with the other ranks.
  std::function<absl::Status(const std::string& path)> load;
  // After `load` has failed: returns true if every rank has been given that failure.
  std::function<bool()> failed_on_all_ranks;
  // After `load` has succeeded: returns the keys of this rank's target that it did not find.
  std::function<std::vector<std::string>()> missing_keys;
  // Optional. Is told of each damaged checkpoint at once, because programs often hide warnings.
  std::function<void(const std::string& message)> log_damage;
  // Optional. Runs on rank 0, and returns true for a checkpoint that must not be taken.
  std::function<bool(const Listed&)> is_rolled_back;
};

struct Resumed {
  // Names the damaged checkpoints that were passed over, and says if the loaded one is not clean.
  std::vector<std::string> warnings;
  std::optional<int64_t> step = std::nullopt;
  v1::Level level = v1::LEVEL_DURABLE;
};

// Loads the latest checkpoint of `run`, or returns nothing if the run has none. All ranks must call
// it. Rank 0 lists the run and names one checkpoint at a time, in the order of ResumeOrder.
//
// The ranks go on to another checkpoint only if the current one is damaged, or has been removed or
// replaced. Any other error of `steps.load` is returned unchanged.
//   DataLoss: every checkpoint is damaged, or a damaged one may have overwritten a part of the
//             target that the loaded one lacks.
absl::StatusOr<std::optional<Resumed>> ResumeRun(Collectives ranks, Stores& stores,
                                                 const std::string& run,
                                                 const ResumeOptions& options,
                                                 const ResumeSteps& steps);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_RESUME_H_
