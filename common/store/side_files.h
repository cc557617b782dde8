// Writes, reads and removes a checkpoint's side files.
//
// The contents of the side files are *packed* into one file beside the shard files, which the
// commit covers. A framework expects to open each file by its own name, so rank 0 writes a *copy*
// of each beside the manifest after the commit. A copy that is lost can always be made again from
// the pack.
#ifndef SHARDKEEP_COMMON_STORE_SIDE_FILES_H_
#define SHARDKEEP_COMMON_STORE_SIDE_FILES_H_

#include <string>
#include <vector>

#include "common/format/side_file_list.h"
#include "common/store/blob_store.h"

namespace shardkeep {

// Returns the path of the pack of the checkpoint `id` in `folder`.
std::string SideFilePackPath(const std::string& folder, const std::string& id);

// Writes and syncs the pack of the save `id`.
absl::Status WriteSideFilePack(BlobStore& blobs, const std::string& folder, const std::string& id,
                               const SideFileContents& contents);

// Opens the pack of a manifest that has side files. Returns NotFound if the pack is missing, and
// DataLoss if it has the wrong size.
absl::StatusOr<std::unique_ptr<ReadableFile>> OpenSideFilePack(BlobStore& blobs,
                                                               const std::string& folder,
                                                               const v1::Manifest& manifest);

// Returns the side files that `manifest` lists. Besides the errors of OpenSideFilePack, it returns
// DataLoss if a checksum does not match.
absl::StatusOr<SideFileContents> ReadSideFilePack(BlobStore& blobs, const std::string& folder,
                                                  const v1::Manifest& manifest);

// Writes each copy that is missing or has other contents. If `keep_changed` is true, such other
// contents are first kept in a file whose name ends in ".changed", and the result has those names.
absl::StatusOr<std::vector<std::string>> WriteSideFileCopies(BlobStore& blobs,
                                                             const std::string& folder,
                                                             const SideFileContents& contents,
                                                             bool keep_changed);

// Removes the copies of a checkpoint that has been removed or replaced. A file stays if its
// contents are not the listed ones, or if the checkpoint that is now in `folder` lists its name.
absl::Status RemoveSideFileCopies(BlobStore& blobs, const std::string& folder,
                                  const SideFileList& list);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_SIDE_FILES_H_
