// What a run holds, as the storage has it now.
#ifndef SHARDKEEP_COMMON_RUN_LISTING_H_
#define SHARDKEEP_COMMON_RUN_LISTING_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/storage/storage.h"
#include "shardkeep/v1/catalog.pb.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep {

struct Listed {
  std::string path;
  v1::CheckpointSummary summary;
  // Changes when the manifest or the set of shard files does. Empty unless it is committed.
  std::string stamp = {};

  bool committed() const { return summary.state() == v1::CheckpointSummary::STATE_COMMITTED; }
  // OK if it is committed, NotFound if it is incomplete, DataLoss if it is damaged.
  absl::Status status() const {
    return {static_cast<absl::StatusCode>(summary.code()), summary.error()};
  }
};

// What an earlier look found, which saves reading the manifests that have not changed.
struct ListingMemory {
  // By path.
  std::map<std::string, v1::SummaryRecord> known;
  // Optional: told of each committed checkpoint whose manifest had to be read.
  std::function<void(const Listed&, const v1::Manifest&)> on_read;
};

// Empty if `folder` is not a checkpoint and never was going to be one.
std::optional<Listed> Examine(Storage& storage, const std::string& folder,
                              const ListingMemory& memory = {});

// The checkpoints directly in `run`, by step and then by time of commit.
absl::StatusOr<std::vector<Listed>> ListRun(Storage& storage, const std::string& run,
                                            const ListingMemory& memory = {});

// As ListRun, but looks again for a moment at the latest folders if they seem incomplete. This host
// may have cached them while their save was under way.
absl::StatusOr<std::vector<Listed>> ListRunToResume(Storage& storage, const std::string& run);

// What a job tries to resume from, the latest first: all of `listing` that is committed, damaged or
// DCP's. An error if one cannot be read for another cause, since that may well be the latest.
absl::StatusOr<std::vector<Listed>> ResumeOrder(const std::vector<Listed>& listing);

// `listing` is ListRun's.
v1::RunSummary SummarizeRun(Storage& storage, const std::string& run,
                            const std::vector<Listed>& listing);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_RUN_LISTING_H_
