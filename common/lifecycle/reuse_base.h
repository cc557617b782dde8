// Chooses the earlier checkpoint whose files a save may reuse, and says which must be checked
// first.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_REUSE_BASE_H_
#define SHARDKEEP_COMMON_LIFECYCLE_REUSE_BASE_H_

#include <memory>
#include <string>
#include <vector>

#include "common/plan/steadiness.h"
#include "common/store/checkpoint_store.h"

namespace shardkeep {

struct ReuseBase {
  // Keeps what a later save needs of the checkpoint at the resolved `path`.
  ReuseBase(std::string path, const v1::Manifest& manifest, uint64_t min_reused_bytes);

  // Returns true if a save to `other` belongs to the same run. A save to anywhere else may be meant
  // as a backup, which must not share the original's bytes.
  bool Serves(const std::string& other) const;

  std::string path;
  std::string id;
  // The files that are large enough to reuse.
  std::vector<v1::ShardFile> files;
  bool may_be_non_finite;
  Steadiness steadiness;
};

// Returns the checkpoint at `path`, or else the one before it among those that are named like it.
// Returns null if there is none, or after any error.
std::shared_ptr<const ReuseBase> FindReuseBase(CheckpointStore& store, const std::string& path,
                                               uint64_t min_reused_bytes);

struct ReuseOffers {
  // An encoded ReuseOffer for each rank, or an empty string.
  std::vector<std::string> by_rank;
  // The records of damage that this save makes obsolete, since it checks or rewrites those files.
  std::vector<std::string> damage_records;
};

// A file is due for a check at every 16th reuse, a day after its last check, and after any damage.
ReuseOffers OfferReuse(BlobStore& blobs, const ReuseBase& base, uint32_t world_size,
                       absl::Time now);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_REUSE_BASE_H_
