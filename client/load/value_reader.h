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
  // An index into the files.
  uint32_t file;
  // How many values precede it in that file.
  uint64_t position;
  // Replaced, apart from its per-rank mark.
  State* target;
};

// Returns the bytes that it read from storage.
absl::StatusOr<uint64_t> ReadValues(Pipeline& pipeline, BlobStore& blobs, const std::string& id,
                                    const std::vector<StoredFile>& files,
                                    const std::vector<ValueRead>& values, Progress& progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_VALUE_READER_H_
