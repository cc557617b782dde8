// Which checkpoint of a run a job resumes from.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_LATEST_H_
#define SHARDKEEP_COMMON_LIFECYCLE_LATEST_H_

#include <functional>
#include <string>
#include <vector>

#include "common/lifecycle/listing.h"

namespace shardkeep {

struct ResumeChoice {
  // Pass over the checkpoints that are known not to be clean.
  bool clean = false;
  // Optional: pass over those for which this is true.
  std::function<bool(const Listed&)> has_failed = nullptr;
};

// A listing of `run` in which all that ResumeOrder takes has been examined.
// InvalidArgument if `run` is itself a checkpoint: starting afresh would be the worst answer.
absl::StatusOr<std::vector<Listed>> ListRunToResume(CheckpointStore& store, const std::string& run,
                                                    const ResumeChoice& choice = {});

// What a job tries, the latest first: any that are damaged, and then one that is committed or
// DCP's. An error if one before that cannot be read, since it may well be the latest, and
// FailedPrecondition if the choice asks for a clean checkpoint and only others are there.
absl::StatusOr<std::vector<const Listed*>> ResumeOrder(const std::vector<Listed>& listing,
                                                       const ResumeChoice& choice = {});

// The warning for a job that resumes from `chosen`, which is one of `listing`. Empty unless it is
// known not to be clean.
std::string DivergenceNotice(const std::vector<Listed>& listing, const Listed& chosen);

// Has the totals only of those checkpoints in `listing` that have been examined.
v1::RunSummary SummarizeRun(CheckpointStore& store, const std::string& run,
                            const std::vector<Listed>& listing, const ResumeChoice& choice = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_LATEST_H_
