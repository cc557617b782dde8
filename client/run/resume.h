// The parts of load_latest that C++ and Python share.
#ifndef SHARDKEEP_CLIENT_RUN_RESUME_H_
#define SHARDKEEP_CLIENT_RUN_RESUME_H_

#include <functional>
#include <string>
#include <vector>

#include "common/storage/storage.h"
#include "shardkeep/collectives.h"

namespace shardkeep {

// How often the run is listed again because a checkpoint was removed before it could be opened.
inline constexpr int kResumeListings = 3;

// The paths to try, the latest first, as rank 0 lists them once `settle` has returned there.
absl::StatusOr<std::vector<std::string>> AgreeOnCandidates(
    Collectives ranks, Storage& storage, absl::string_view run,
    const std::function<absl::Status()>& settle);

// After a fall back from the `damaged` checkpoints: DataLoss if one of them has a leaf that the
// last load left as it was on any rank, since a part of it may have been read.
absl::Status CheckNoneOverwritten(Collectives ranks, Storage& storage,
                                  const std::vector<std::string>& damaged,
                                  const std::vector<std::string>& missing);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_RUN_RESUME_H_
