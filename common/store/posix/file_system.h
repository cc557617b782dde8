// The system calls on which the POSIX back end is built. Tests inject faults and simulate power
// losses by implementing this interface.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_FILE_SYSTEM_H_
#define SHARDKEEP_COMMON_STORE_POSIX_FILE_SYSTEM_H_

#include <string>

#include "common/store/blob_store.h"

namespace shardkeep {

class FileSystem : public BlobStore {
 public:
  // Returns `path` with no symbolic links in the part of it that exists.
  virtual absl::StatusOr<std::string> Resolve(const std::string& path) = 0;

  // Makes one folder, whose parent must exist. Returns AlreadyExists if the name is taken.
  virtual absl::Status MakeFolder(const std::string& path) = 0;
  // Makes the names in the folder durable.
  virtual absl::Status SyncFolder(const std::string& path) = 0;

  // Atomically moves the file `from` to `to`, replacing any file that is there.
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;

  // Writes and syncs a small file in place, after removing any file that has its name.
  absl::Status WriteAfresh(const std::string& path, absl::string_view bytes, Readers readers);

  // These methods are composed of the calls above, so injected faults reach each of their steps.
  absl::Status Put(const std::string& path, absl::string_view bytes, Readers readers) final;
  absl::StatusOr<std::unique_ptr<FileBatch>> NewBatch(const std::string& folder) final;
  absl::Status RemoveFileDurably(const std::string& path) final;
  absl::Status MakeFolders(const std::string& path) final;
};

// Returns the file systems that are mounted on this machine.
FileSystem& LocalFileSystem();

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_POSIX_FILE_SYSTEM_H_
