// Reads parts of stored boxes into views. It reads only the blocks that hold those parts, and each
// block only once.
#ifndef SHARDKEEP_CLIENT_IO_BOX_READER_H_
#define SHARDKEEP_CLIENT_IO_BOX_READER_H_

#include <atomic>
#include <string>
#include <vector>

#include "client/io/pipeline.h"
#include "common/lifecycle/checked_file.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

struct BoxRead {
  // The name of the tensor or value, for error messages.
  const std::string* name;
  // The stored box: its offset in the file's data, its sizes and its dtype.
  uint64_t start;
  Dims stored_sizes;
  DType stored_dtype;
  // The part to read, with offsets relative to the stored box's first element.
  Box part;
  // The destination, which has the same sizes as `part`.
  View target;
  DType target_dtype;
  // True if other ranks read the same bytes.
  bool shared = false;
  // Counts the numbers that a cast makes infinite. May be null if the dtypes are equal.
  std::atomic<uint64_t>* overflows = nullptr;
};

// Knows other places than storage that may have a file's blocks. Thread-safe.
class BlockSource {
 public:
  virtual ~BlockSource() = default;
  // Opens the file in storage, the first time that it is called.
  using OpenStored = absl::FunctionRef<absl::StatusOr<const CheckedFile*>()>;

  // Does what CheckedFile::ReadBlocks does, and returns the bytes that it has read from storage.
  virtual absl::StatusOr<uint64_t> ReadBlocks(OpenStored open, uint64_t first, uint64_t count,
                                              char* out, Caching caching,
                                              CheckedFile::Namer name) = 0;
};

struct StoredFile {
  std::string path;
  const v1::ShardFile* record;
  // How long to wait for the file to appear.
  absl::Duration patience;
  BlockSource* source = nullptr;
  // True if the bytes come from memory. They are then read in steps that stay in the core's cache.
  bool is_in_memory = false;
};

// Carries out the reads, and returns the number of bytes that it read from storage. `reads_of(n)`
// gives the reads of the n-th file. It is called when that file's turn comes, so memory does not
// grow with the number of files. The stored bytes that are copied into targets are added to
// `progress`. The files are read in a circle that starts at `first_file`.
absl::StatusOr<uint64_t> ReadBoxes(Pipeline& pipeline, BlobStore& blobs, const std::string& id,
                                   const std::vector<StoredFile>& files,
                                   absl::FunctionRef<std::vector<BoxRead>(size_t)> reads_of,
                                   Progress& progress, size_t first_file = 0);

// Returns a text such as "'a', 'b'". After 16 names, it gives only the number of names left out.
std::string ListNames(std::vector<std::string> names);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_BOX_READER_H_
