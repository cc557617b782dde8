// The one way in which Shardkeep touches a file system, and so the one seam for faults.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_FILE_SYSTEM_H_
#define SHARDKEEP_COMMON_STORE_POSIX_FILE_SYSTEM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace shardkeep {

// Offsets, sizes and addresses that are multiples of the first can bypass the page cache on most
// file systems. Multiples of the second can on all where Shardkeep does so.
inline constexpr uint64_t kIoAlignment = 4096;
inline constexpr uint64_t kMaxIoAlignment = 64 << 10;

class WritableFile {
 public:
  virtual ~WritableFile() = default;

  // `offset` is a multiple of kIoAlignment, and so is the size unless the write ends the file.
  // Thread-safe for ranges that do not overlap.
  virtual absl::Status WriteAt(uint64_t offset, absl::string_view bytes) = 0;

  // What the writes so far were aligned to, if they all bypassed the page cache. Otherwise 0.
  virtual uint64_t direct_alignment() const { return 0; }

  // Makes the contents durable. The file's name is durable once its folder is synced.
  virtual absl::Status Finish() = 0;
};

enum class Caching {
  // Other processes of this host may want the same bytes.
  kKeep,
  kBypass,
};

class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  // As it was when the file was opened.
  virtual uint64_t size() const = 0;

  // Fills all of `out`; DataLoss if the file ends first. Thread-safe.
  virtual absl::Status ReadAt(uint64_t offset, absl::Span<char> out, Caching caching) = 0;
};

enum class FileKind { kFile, kFolder, kOther };

struct FileInfo {
  FileKind kind;
  uint64_t size = 0;
  uint64_t inode = 0;
  // A copy may be given the first, but the second is always the file system's own.
  absl::Time modified_at;
  absl::Time changed_at;
};

// Who may read a new file, as far as the umask allows.
enum class Readers { kAll, kOwner };

struct FolderEntry {
  std::string name;
  // A symbolic link is kOther.
  FileKind kind;
};

// Thread-safe. Paths are absolute. Each error names its path; a path that does not exist gives
// NotFound, a full disk ResourceExhausted, and a failing disk or server Unavailable.
class Storage {
 public:
  virtual ~Storage() = default;

  // Creates a file that will have `size_bytes`. AlreadyExists if the name is taken.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                                   uint64_t size_bytes,
                                                                   Readers readers) = 0;
  virtual absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) = 0;

  // Follows symbolic links.
  virtual absl::StatusOr<FileInfo> Stat(const std::string& path) = 0;
  absl::StatusOr<FileKind> KindOf(const std::string& path) {
    const absl::StatusOr<FileInfo> info = Examine(path);
    if (!info.ok()) return info.status();
    return info->kind;
  }
  // Sorted by name.
  virtual absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder) = 0;
  // `path` with no symbolic links in the part of it that exists.
  virtual absl::StatusOr<std::string> Resolve(const std::string& path) = 0;

  // Its parent must exist. AlreadyExists if the name is taken.
  virtual absl::Status MakeFolder(const std::string& path) = 0;
  virtual absl::Status SyncFolder(const std::string& path) = 0;

  // Atomically moves the file `from` to `to`, replacing what is there.
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;

  virtual absl::Status RemoveFile(const std::string& path) = 0;
  // FailedPrecondition unless it is empty.
  virtual absl::Status RemoveFolder(const std::string& path) = 0;
};

// The machine's file systems.
Storage& LocalFileSystem();

inline absl::StatusOr<std::string> ReadBytes(ReadableFile& file, uint64_t offset, uint64_t size) {
  std::string bytes(size, '\0');
  absl::Status status = file.ReadAt(offset, absl::MakeSpan(bytes), Caching::kKeep);
  if (!status.ok()) return status;
  return bytes;
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_POSIX_FILE_SYSTEM_H_
