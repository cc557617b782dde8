// Chooses the checkpoint of a run from which a job resumes.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_LATEST_H_
#define SHARDKEEP_COMMON_LIFECYCLE_LATEST_H_

#include <functional>
#include <string>
#include <vector>

#include "common/lifecycle/listing.h"

namespace shardkeep {

struct ResumeChoice {
  // If true, the checkpoints that are known not to be clean are skipped.
  bool clean = false;
  // If set, the checkpoints for which this function returns true are skipped.
  std::function<bool(const Listed&)> has_failed = nullptr;
};

// Lists `run`, and examines the checkpoints that ResumeOrder will return. Returns InvalidArgument
// if `run` is itself a checkpoint, because an empty listing would make the job start afresh.
absl::StatusOr<std::vector<Listed>> ListRunToResume(CheckpointStore& store, const std::string& run,
                                                    const ResumeChoice& choice = {});

// Returns the checkpoints that a job tries, the latest first: any damaged ones, followed by the
// first that is committed or was written by DCP. If a later checkpoint than that cannot be read,
// returns its error, since it may well be the latest. Returns FailedPrecondition if `choice` asks
// for a clean checkpoint and all checkpoints have diverged.
absl::StatusOr<std::vector<const Listed*>> ResumeOrder(const std::vector<Listed>& listing,
                                                       const ResumeChoice& choice = {});

// Returns the warning for a job that resumes from `chosen`, an element of `listing`. The warning is
// empty unless `chosen` is known not to be clean.
std::string DivergenceNotice(const std::vector<Listed>& listing, const Listed& chosen);

// Summarizes `run`. The total size covers only the checkpoints in `listing` that have been
// examined.
v1::RunSummary SummarizeRun(CheckpointStore& store, const std::string& run,
                            const std::vector<Listed>& listing, const ResumeChoice& choice = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_LATEST_H_
