// The bytes of `.metadata`: magic, format version, protobuf, checksum.
#ifndef SHARDKEEP_COMMON_FORMAT_MANIFEST_FILE_H_
#define SHARDKEEP_COMMON_FORMAT_MANIFEST_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

inline constexpr uint32_t kFormatVersion = 1;

std::string EncodeManifest(const v1::Manifest& manifest);
// ResourceExhausted if a reader would refuse what EncodeManifest has returned.
absl::Status CheckManifestSize(absl::string_view bytes);

// Checks the envelope and the id. Checkpoint::Create checks the rest.
//   FailedPrecondition: these are torch.distributed.checkpoint's bytes.
//   Unimplemented:      a newer format version.
//   DataLoss:           damaged or truncated.
absl::StatusOr<v1::Manifest> DecodeManifest(absl::string_view bytes);

// Reads and decodes the manifest of the checkpoint in `folder`. NotFound if it has none.
absl::StatusOr<v1::Manifest> ReadManifest(BlobStore& blobs, const std::string& folder);
absl::StatusOr<v1::Manifest> ReadManifestFile(BlobStore& blobs, const std::string& path);

// Reads only the start of the manifest. No checksum covers that alone, so the result may tell which
// checkpoint to look at next, and nothing else may depend on it.
absl::StatusOr<v1::Commit> PeekCommit(BlobStore& blobs, const std::string& folder);

// True for the error that these give for torch.distributed.checkpoint's bytes.
bool IsDcpManifest(const absl::Status& error);

// Those of the manifest's files that a listing of its shards folder lacks. The listing may be out
// of date, so only OpenShardFile can tell that one is gone.
std::vector<const v1::ShardFile*> UnlistedFiles(const v1::Manifest& manifest,
                                                const std::vector<FolderEntry>& listing);

// Opens a file that a rank has written. NotFound only once it has stayed absent for `patience`.
absl::StatusOr<std::unique_ptr<ReadableFile>> OpenShardFile(BlobStore& blobs,
                                                            const std::string& path,
                                                            absl::Duration patience);

// The patience that a reader owes to the files of this commit.
absl::Duration ReadPatience(const v1::Commit& commit);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_MANIFEST_FILE_H_
