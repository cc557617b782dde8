// Copies whole files, in chunks and in parallel, within one store or between two.
#ifndef SHARDKEEP_CLIENT_IO_FILE_COPIER_H_
#define SHARDKEEP_CLIENT_IO_FILE_COPIER_H_

#include <string>
#include <vector>

#include "client/io/pipeline.h"
#include "common/store/blob_store.h"

namespace shardkeep {

struct FileCopy {
  std::string from;
  std::string to;
  // The size that the file must have. It is positive.
  uint64_t size_bytes;
};

// Creates and finishes each new file. It checks sizes and no checksums. `on_progress` gets the
// bytes that are done, from one thread at a time.
absl::Status CopyFiles(Pipeline& pipeline, BlobStore& source, BlobStore& destination,
                       const std::vector<FileCopy>& files,
                       const std::function<void(uint64_t)>& on_progress);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_FILE_COPIER_H_
