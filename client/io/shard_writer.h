// Writes a rank's shard files: fill a buffer, checksum it, write it, with several in flight.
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
  // In file order, with the wider elements first.
  std::vector<SafetensorsEntry> entries;
  // One for each entry.
  std::vector<View> views;
  // Encoded, in file order.
  std::vector<absl::string_view> values;
};

struct WrittenFile {
  v1::ShardFile record;
  // One for each entry.
  std::vector<NonFinite> non_finite;
};

// Creates the n-th of `files` as the rank's n-th file in `folder`, the shards folder of the
// checkpoint `id`. On success all are synced.
absl::StatusOr<std::vector<WrittenFile>> WriteShardFiles(Pipeline& pipeline, BlobStore& blobs,
                                                         const std::string& folder,
                                                         const std::string& id, uint32_t rank,
                                                         std::vector<FileContents> files,
                                                         Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_SHARD_WRITER_H_
