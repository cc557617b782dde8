// Finds the damage that shows without reading a checkpoint's bytes, and keeps the marks that record
// damage that a reader has found.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_DAMAGE_H_
#define SHARDKEEP_COMMON_LIFECYCLE_DAMAGE_H_

#include <string>

#include "common/format/side_file_list.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Returns DataLoss if the checkpoint in `folder` is marked as damaged, lacks a file, or has a file
// of the wrong size. It checks the sizes of at most `most_sizes` files, spread evenly.
absl::Status CheckShardFiles(BlobStore& blobs, const std::string& folder,
                             const v1::Manifest& manifest, size_t most_sizes);

// Returns the side files that `manifest` lists. Returns DataLoss if they are damaged or missing,
// and NotFound if the checkpoint is no longer in `folder`.
absl::StatusOr<SideFileContents> ReadCheckedSideFiles(BlobStore& blobs, const std::string& folder,
                                                      const v1::Manifest& manifest);

// Returns the DataLoss error for a file that this host cannot find.
absl::Status FileMissing(absl::string_view message);

// Returns true for a DataLoss error that comes neither from FileMissing nor from an existing mark.
// A missing file needs no mark, because every listing notices it again. A mark would also remain if
// the file had only been hidden by one host's stale cache.
bool DeservesDamageMark(const absl::Status& error);

// Creates or removes the damage mark, if the folder can be written. A marked checkpoint is no
// longer relied on, but can still be loaded. `id` must be the id of the version that was read.
void MarkDamaged(BlobStore& blobs, const std::string& folder, const std::string& id, bool damaged);

// Makes the run's next save check the files of this checkpoint before it reuses them. MarkDamaged
// does that too. The record outlives the checkpoint, which its owner may now remove.
void SuspectSharedFiles(BlobStore& blobs, const std::string& folder, const std::string& id);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_DAMAGE_H_
