// Reads values out of shard files: first their offsets, then their bytes.
#ifndef SHARDKEEP_CLIENT_LOAD_VALUE_READER_H_
#define SHARDKEEP_CLIENT_LOAD_VALUE_READER_H_

#include <string>
#include <vector>

#include "client/io/box_reader.h"
#include "shardkeep/state.h"

namespace shardkeep {

struct ValueRead {
  const std::string* name;
  // The index of the value's file in `files`.
  uint32_t file;
  // The number of values that precede this value in that file.
  uint64_t position;
  // The node that the value replaces. The node keeps its per-rank mark.
  State* target;
};

// Reads and decodes the values, and returns the number of bytes that it read from storage.
absl::StatusOr<uint64_t> ReadValues(Pipeline& pipeline, BlobStore& blobs, const std::string& id,
                                    const std::vector<StoredFile>& files,
                                    const std::vector<ValueRead>& values, Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_VALUE_READER_H_
