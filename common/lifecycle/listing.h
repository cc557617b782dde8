// Lists the checkpoints that a run has in the store now.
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
  // A text that changes when the manifest or the set of shard files does. It is empty unless the
  // checkpoint is committed.
  std::string stamp = {};
  // False if the summary comes from the start of the manifest alone, or from an earlier listing.
  // The checkpoint then counts as committed, but it may be damaged, and its summary may be out of
  // date and lack the totals.
  bool examined = true;
  // True if the checkpoint has damage that a remembered summary would hide unless a damage mark is
  // written.
  bool deserves_damage_mark = false;
  // True if the scores or the leases could not be read, so that the summary may lack some.
  bool has_unread_marks = false;

  bool committed() const { return summary.state() == v1::CheckpointSummary::STATE_COMMITTED; }
  // Returns OK if the checkpoint is committed, NotFound if it is incomplete, DataLoss if it is
  // damaged, and otherwise the reason why it cannot be read.
  absl::Status status() const {
    return {static_cast<absl::StatusCode>(summary.code()), summary.error()};
  }
};

// The results of earlier listings, so that a manifest that has not changed need not be read again.
struct ListingCache {
  // The remembered summaries, by path.
  std::map<std::string, v1::SummaryRecord> known;
  // If set, this is called for each committed checkpoint whose manifest had to be read.
  std::function<void(const Listed&, const v1::Manifest&)> on_read;
};

// Returns the state of the checkpoint in `folder`, or nothing if the folder holds neither a
// checkpoint nor an unfinished save.
std::optional<Listed> Examine(CheckpointStore& store, const std::string& folder,
                              const ListingCache& cache = {});

// Returns the checkpoints directly in `run`, in the order of SortRun.
absl::StatusOr<std::vector<Listed>> ListRun(CheckpointStore& store, const std::string& run,
                                            const ListingCache& cache = {});

// Does what ListRun does, but reads only the start of each manifest. `earlier` is an earlier
// listing of the same run. Its committed checkpoints are reused without another look, except for
// the latest, the links, those that are pinned or leased, and a few chosen at random.
absl::StatusOr<std::vector<Listed>> ListRunQuickly(CheckpointStore& store, const std::string& run,
                                                   std::vector<Listed> earlier = {});

// Examines the checkpoints of `listing` that have these paths, and sorts the listing again.
void ExamineSome(CheckpointStore& store, const std::set<std::string>& paths,
                 std::vector<Listed>& listing);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_LISTING_H_
