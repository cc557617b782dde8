// Confines a FileSystem to the folders that the coordinator may touch.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_ROOTED_FILE_SYSTEM_H_
#define SHARDKEEP_COMMON_STORE_POSIX_ROOTED_FILE_SYSTEM_H_

#include <memory>
#include <string>
#include <vector>

#include "common/store/posix/file_system.h"

namespace shardkeep {

// Refuses, with PermissionDenied, every path that is not under a root once its symbolic links are
// followed.
class RootedFileSystem : public FileSystem {
 public:
  // Fails unless each root is an existing folder. A root that does not exist is often a missing
  // mount.
  static absl::StatusOr<std::unique_ptr<RootedFileSystem>> Create(
      FileSystem& files, const std::vector<std::string>& roots);

  const std::vector<std::string>& roots() const { return roots_; }

  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                           uint64_t size_bytes,
                                                           Readers readers) override;
  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) override;
  absl::Status Share(const std::string& from, const std::string& to) override;
  absl::StatusOr<FileInfo> Stat(const std::string& path) override;
  absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder) override;
  absl::StatusOr<std::string> Resolve(const std::string& path) override;
  absl::Status MakeFolder(const std::string& path) override;
  absl::Status SyncFolder(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status RemoveFile(const std::string& path) override;
  absl::Status RemoveFolder(const std::string& path) override;

 private:
  RootedFileSystem(FileSystem& files, std::vector<std::string> roots)
      : files_(files), roots_(std::move(roots)) {}

  const std::string* FindRoot(const std::string& resolved) const;
  absl::Status Check(const std::string& path) { return Resolve(path).status(); }
  // Checks the path of a call that acts on the name itself and does not follow it if it is a link.
  absl::Status CheckParent(const std::string& path);

  FileSystem& files_;
  // The roots, resolved and sorted.
  const std::vector<std::string> roots_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_POSIX_ROOTED_FILE_SYSTEM_H_
