// Tells whether a new checkpoint is clean: whether the tensors that were finite in the run's last
// clean checkpoint still are.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_DIVERGENCE_H_
#define SHARDKEEP_COMMON_LIFECYCLE_DIVERGENCE_H_

#include <string>
#include <vector>

#include "common/lifecycle/listing.h"

namespace shardkeep {

// Sets `clean` and `divergence` in the commit of `manifest`, and `diverged` in its `non_finite`,
// before it is committed to `path`. `listing` is that of the run. Returns the warning for the job,
// which is empty if the checkpoint is clean.
//
// It compares with the latest clean checkpoint whose step is not higher, of those with the same
// name prefix if there are any. With no clean one it takes the latest that is not clean, which
// records what was finite before it. With only checkpoints of unknown state, a NaN is news and an
// infinity is not, since masks hold infinities. A run's first checkpoint is clean.
std::string JudgeDivergence(BlobStore& blobs, const std::vector<Listed>& listing,
                            const std::string& path, v1::Manifest& manifest);

// "since step-4, 'w' on rank 1 and 2 other tensors hold NaNs or infinities"
std::string DescribeDivergence(const v1::Divergence& divergence);

// "3 NaNs and 1 infinity"
std::string DescribeNonFinite(uint64_t nans, uint64_t infinities);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_DIVERGENCE_H_
