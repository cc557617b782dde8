// Reads parts of stored boxes into views: only the blocks that hold them, each block once.
#ifndef SHARDKEEP_CLIENT_IO_BOX_READER_H_
#define SHARDKEEP_CLIENT_IO_BOX_READER_H_

#include <atomic>
#include <string>
#include <vector>

#include "client/io/pipeline.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

struct BoxRead {
  // The tensor's or value's, for errors.
  const std::string* name;
  // The stored box: where it starts in the file's data, and what it is.
  uint64_t start;
  Dims stored_sizes;
  DType stored_dtype;
  // The part to read, counted from the stored box's corner.
  Box part;
  // It has the part's sizes.
  View target;
  DType target_dtype;
  // Other ranks read the same bytes.
  bool shared = false;
  // Counts the numbers that a cast makes infinite. May be null if the dtypes are equal.
  std::atomic<uint64_t>* overflows = nullptr;
};

struct StoredFile {
  std::string path;
  const v1::ShardFile* record;
  // How long to wait for it to appear.
  absl::Duration patience;
};

// `reads_of(n)` gives the reads of the n-th file. It is called when that file's turn comes, so
// memory does not grow with the number of files. Adds the stored bytes that it places to
// `progress`. Returns the bytes that it read from storage.
absl::StatusOr<uint64_t> ReadBoxes(Pipeline& pipeline, BlobStore& blobs, const std::string& id,
                                   const std::vector<StoredFile>& files,
                                   absl::FunctionRef<std::vector<BoxRead>(size_t)> reads_of,
                                   Progress& progress);

// "'a', 'b'". Past 16 names it gives the number left out.
std::string ListNames(std::vector<std::string> names);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_BOX_READER_H_
