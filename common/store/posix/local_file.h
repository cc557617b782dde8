// Reads and writes single POSIX files, with direct I/O where the file system offers it.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_LOCAL_FILE_H_
#define SHARDKEEP_COMMON_STORE_POSIX_LOCAL_FILE_H_

#include "common/store/posix/file_system.h"

namespace shardkeep::posix {

// These functions implement the BlobStore methods of the same names.
absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                         uint64_t size_bytes, Readers readers);
absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path);

}  // namespace shardkeep::posix

#endif  // SHARDKEEP_COMMON_STORE_POSIX_LOCAL_FILE_H_
