// Writes a rank's shard files. Each chunk is copied into a buffer, checksummed and written, with
// several chunks in flight.
#ifndef SHARDKEEP_CLIENT_IO_SHARD_WRITER_H_
#define SHARDKEEP_CLIENT_IO_SHARD_WRITER_H_

#include <string>
#include <vector>

#include "client/io/pipeline.h"
#include "common/format/non_finite.h"
#include "common/format/safetensors.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

struct FileContents {
  // The tensors in file order, those with wider elements first.
  std::vector<SafetensorsEntry> entries;
  // The data of each entry.
  std::vector<View> views;
  // The encoded values, in file order.
  std::vector<absl::string_view> values;
};

struct WrittenFile {
  v1::ShardFile record;
  // The counts for each entry.
  std::vector<NonFinite> non_finite;
};

// Writes the n-th of `files` as the rank's n-th file in `folder`, the shards folder of the
// checkpoint `id`. On success, all files have been synced.
absl::StatusOr<std::vector<WrittenFile>> WriteShardFiles(Pipeline& pipeline, BlobStore& blobs,
                                                         const std::string& folder,
                                                         const std::string& id, uint32_t rank,
                                                         std::vector<FileContents> files,
                                                         Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_SHARD_WRITER_H_
