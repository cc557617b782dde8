// What a run holds, as the storage has it now.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_LISTING_H_
#define SHARDKEEP_COMMON_LIFECYCLE_LISTING_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/store/checkpoint_store.h"
#include "shardkeep/v1/catalog.pb.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep {

struct Listed {
  std::string path;
  v1::CheckpointSummary summary;
  // Changes when the manifest or the set of shard files does. Empty unless it is committed.
  std::string stamp = {};
  // False if it comes from the start of its manifest, or from an earlier listing. It then counts as
  // committed, but may be damaged or out of date, and may lack its totals.
  bool examined = true;
  // Its damage would not show in a summary that is remembered, unless a note is left.
  bool deserves_damage_mark = false;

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
std::optional<Listed> Examine(CheckpointStore& store, const std::string& folder,
                              const ListingMemory& memory = {});

// The checkpoints directly in `run`, as SortRun orders them.
absl::StatusOr<std::vector<Listed>> ListRun(CheckpointStore& store, const std::string& run,
                                            const ListingMemory& memory = {});

// As ListRun, but it reads only the start of each manifest. Of the checkpoints in `earlier`, which
// is a listing of the same run, it looks again only at a few: the latest, those that are kept by a
// pin or a lease, and some at random.
absl::StatusOr<std::vector<Listed>> ListRunQuickly(CheckpointStore& store, const std::string& run,
                                                   std::vector<Listed> earlier = {});

// Examines the checkpoints of `listing` that have these paths, and puts it in order again.
void ExamineSome(CheckpointStore& store, const std::set<std::string>& paths,
                 std::vector<Listed>& listing);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_LISTING_H_
