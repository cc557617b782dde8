// Encodes and decodes `.metadata`, which holds a magic string, the format version, the manifest as
// a protobuf, and a checksum.
#ifndef SHARDKEEP_COMMON_FORMAT_MANIFEST_FILE_H_
#define SHARDKEEP_COMMON_FORMAT_MANIFEST_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

inline constexpr uint32_t kFormatVersion = 2;

// Writes the oldest version that can hold `manifest`, so that earlier releases read what they can.
std::string EncodeManifest(const v1::Manifest& manifest);
// Returns ResourceExhausted if `bytes`, a result of EncodeManifest, are too large for a reader to
// accept.
absl::Status CheckManifestSize(absl::string_view bytes);

// A *tombstone* stands in the place of a manifest in an object store, and means that there is no
// checkpoint. It is a line of text with a random id, so that no two are equal.
inline constexpr size_t kTombstoneBytes = 57;
std::string NewTombstone();
bool IsTombstone(absl::string_view bytes);

// Decodes a manifest, and checks its envelope and its ids. Checkpoint::Create checks the rest.
//   NotFound:           the bytes are a tombstone.
//   FailedPrecondition: torch.distributed.checkpoint (DCP) wrote these bytes.
//   Unimplemented:      the format version is newer than this release.
//   DataLoss:           the bytes are damaged or truncated.
//   ResourceExhausted:  the manifest exceeds a limit.
absl::StatusOr<v1::Manifest> DecodeManifest(absl::string_view bytes);

// Reads and decodes the manifest of the checkpoint in `folder`. Returns NotFound if the folder has
// no manifest.
absl::StatusOr<v1::Manifest> ReadManifest(BlobStore& blobs, const std::string& folder);
absl::StatusOr<v1::Manifest> ReadManifestFile(BlobStore& blobs, const std::string& path);

// Reads only the commit record at the start of the manifest. No checksum covers that part alone, so
// use the result only to choose which checkpoint to look at next.
absl::StatusOr<v1::Commit> PeekCommit(BlobStore& blobs, const std::string& folder);

// Returns true for the error that DecodeManifest and ReadManifest return for a file that
// torch.distributed.checkpoint wrote.
bool IsDcpManifest(const absl::Status& error);

// Returns the manifest's files that are missing from `listing`, the listing of its shards folder.
// The listing may be out of date, so only OpenShardFile can tell that a file is gone.
std::vector<const v1::ShardFile*> UnlistedFiles(const v1::Manifest& manifest,
                                                const std::vector<FolderEntry>& listing);

// Returns the error of a commit that does not find one of its files in the folder `shards`.
absl::Status ShardFileNotThere(const std::string& shards, const v1::ShardFile& file);

// Opens a file that a rank has written. Returns NotFound only after the file has stayed absent for
// `patience`.
absl::StatusOr<std::unique_ptr<ReadableFile>> OpenShardFile(BlobStore& blobs,
                                                            const std::string& path,
                                                            absl::Duration patience);

// Returns how long a reader should wait for a missing file of this commit to appear.
absl::Duration ReadPatience(const v1::Commit& commit);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_MANIFEST_FILE_H_
