// Damage that shows without reading a checkpoint's bytes, and notes of damage that reading found.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_DAMAGE_H_
#define SHARDKEEP_COMMON_LIFECYCLE_DAMAGE_H_

#include <string>

#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// DataLoss if the checkpoint in `folder` has a note of damage, lacks a file, or has one of the
// wrong size. Sizes are checked for at most `most_sizes` files, spread evenly.
absl::Status CheckShardFiles(BlobStore& blobs, const std::string& folder,
                             const v1::Manifest& manifest, size_t most_sizes);

// DataLoss, for a file that this host cannot find.
absl::Status FileMissing(absl::string_view message);

// True for DataLoss, unless it is FileMissing or comes from a note. Every listing finds a missing
// file anew, so that needs no note, and a note would outlast an absence that only one host's cache
// had claimed.
bool DeservesDamageMark(const absl::Status& error);

// Leaves or removes that note, if the folder can be written. It keeps the checkpoint from being
// counted on, and never from being loaded. `id` must be that of the version that was read.
void MarkDamaged(BlobStore& blobs, const std::string& folder, const std::string& id, bool damaged);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_DAMAGE_H_
