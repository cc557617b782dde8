// Decides whether a new checkpoint is *clean*, which means that the tensors that were finite in the
// run's last clean checkpoint are still finite.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_DIVERGENCE_H_
#define SHARDKEEP_COMMON_LIFECYCLE_DIVERGENCE_H_

#include <string>
#include <vector>

#include "common/lifecycle/listing.h"

namespace shardkeep {

// Sets `clean` and `divergence` in the commit of `manifest`, and `diverged` in its `non_finite`,
// before the manifest is committed to `path`. `listing` is the listing of the run. Returns the
// warning for the job, which is empty if the checkpoint is clean.
//
// The baseline is the latest clean checkpoint whose step is not higher, chosen among the
// checkpoints with the same name prefix if there are any. If none is clean, the baseline is the
// latest checkpoint that is known not to be clean, since it records what was finite before it. If
// the run has only checkpoints of unknown state, a NaN counts as divergence and an infinity does
// not, because masks hold infinities. A run's first checkpoint is clean.
std::string JudgeDivergence(BlobStore& blobs, const std::vector<Listed>& listing,
                            const std::string& path, v1::Manifest& manifest);

// Does the same for a job that remembers its own checkpoints. `baseline` is the manifest of its
// last clean checkpoint or, failing that, of its last one. `previous` is the commit of its last
// one.
std::string JudgeDivergence(const v1::Manifest& baseline, const v1::Commit& previous,
                            const std::string& path, v1::Manifest& manifest);

// Returns a text such as "since step-4, 'w' on rank 1 and 2 other tensors hold NaNs or infinities".
std::string DescribeDivergence(const v1::Divergence& divergence);

// Returns a text such as "3 NaNs and 1 infinity".
std::string DescribeNonFinite(uint64_t nans, uint64_t infinities);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_DIVERGENCE_H_
