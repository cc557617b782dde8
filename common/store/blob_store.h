// The lower of a storage back end's two interfaces: the bytes of single files. The ranks move their
// shards through it. It asks for nothing that an object store cannot do.
#ifndef SHARDKEEP_COMMON_STORE_BLOB_STORE_H_
#define SHARDKEEP_COMMON_STORE_BLOB_STORE_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "common/store/location.h"

namespace shardkeep {

// On most file systems, I/O can bypass the page cache if its offset, size and address are multiples
// of kIoAlignment. Multiples of kMaxIoAlignment are enough on every file system where Shardkeep
// bypasses the cache.
inline constexpr uint64_t kIoAlignment = 4096;
inline constexpr uint64_t kMaxIoAlignment = 64 << 10;

class WritableFile {
 public:
  virtual ~WritableFile() = default;

  // Writes `bytes` at `offset`, which must be a multiple of kIoAlignment. So must the size, unless
  // the write ends the file. Thread-safe for ranges that do not overlap. Each byte is written once,
  // and roughly in order: a write may wait for the writes at lower offsets.
  virtual absl::Status WriteAt(uint64_t offset, absl::string_view bytes) = 0;

  // Returns the alignment of the writes so far if they all bypassed the page cache, and otherwise
  // 0.
  virtual uint64_t direct_alignment() const { return 0; }

  // Makes the contents durable. The file's name becomes durable with the commit of the checkpoint
  // or the batch that the file belongs to.
  virtual absl::Status Finish() = 0;
};

enum class Caching {
  // Keep the bytes in the page cache, because other processes on this host may want them too.
  kKeep,
  kBypass,
};

class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  // Returns the size that the file had when it was opened.
  virtual uint64_t size() const = 0;

  // Fills all of `out`. Returns DataLoss if the file ends first. An object store returns NotFound
  // or Aborted if the file has been removed or replaced since it was opened. Thread-safe.
  virtual absl::Status ReadAt(uint64_t offset, absl::Span<char> out, Caching caching) = 0;
};

enum class FileKind { kFile, kFolder, kOther };

struct FileInfo {
  FileKind kind;
  uint64_t size = 0;
  // An opaque text that changes whenever the file is replaced or written to.
  std::string version;
  // A tool that copies files may set `modified_at`. Only the store itself sets `changed_at`.
  absl::Time modified_at;
  absl::Time changed_at;
};

// Who may read a new file. The umask may restrict it further.
enum class Readers { kAll, kOwner };

struct FolderEntry {
  std::string name;
  // A symbolic link has the kind kOther.
  FileKind kind;
  // Set for a file if the listing gives it at no cost.
  std::optional<FileInfo> info = std::nullopt;
};

// New files in one folder, of which none appears under its name before all are complete.
// Destroying a batch that was not committed removes everything that the batch has made.
class FileBatch {
 public:
  virtual ~FileBatch() = default;

  virtual absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& name,
                                                                   uint64_t size_bytes) = 0;
  // Makes the finished files visible and durable, in the order of their creation.
  virtual absl::Status Commit() = 0;
};

// Thread-safe. Each path comes from CleanPath, and each error names its path. A path that does not
// exist gives NotFound, a full disk ResourceExhausted, and a failing disk or server Unavailable.
//
// In a store that has no folders, a folder is a prefix of names, and the two methods that make and
// remove folders do nothing.
class BlobStore {
 public:
  struct Traits {
    // True if this host may for a while not see a file that another host has made.
    bool may_be_stale = true;
    // How many independent calls a caller should have in flight, if it has many to make.
    int parallel_requests = 1;
    // Reading this many unwanted bytes costs less than making one more read.
    uint64_t bytes_worth_a_request = 0;
    // True if the processes of one host share the bytes that any of them has read.
    bool has_page_cache = true;
  };

  virtual ~BlobStore() = default;

  virtual Traits traits() const { return {}; }

  // Creates a file that will have `size_bytes`. Returns AlreadyExists if the name is taken.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                                   uint64_t size_bytes,
                                                                   Readers readers) = 0;
  virtual absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) = 0;
  // Gives the new file `to` the contents of `from` without moving them through this process, as if
  // it had been written and finished. Neither file may be written to afterwards, and removing one
  // leaves the other whole. Returns Unimplemented if the store cannot do that.
  virtual absl::Status Share(const std::string& from, const std::string& to) = 0;

  // Writes a small file, or replaces it. Readers see the old bytes or the new ones and never a
  // mixture, and the new bytes are durable once the call succeeds.
  virtual absl::Status Put(const std::string& path, absl::string_view bytes, Readers readers) = 0;
  // Starts a batch of files in `folder`, which is made if it does not exist.
  virtual absl::StatusOr<std::unique_ptr<FileBatch>> NewBatch(const std::string& folder) = 0;

  // Follows symbolic links.
  virtual absl::StatusOr<FileInfo> Stat(const std::string& path) = 0;
  absl::StatusOr<FileKind> KindOf(const std::string& path) {
    const absl::StatusOr<FileInfo> info = Stat(path);
    if (!info.ok()) return info.status();
    return info->kind;
  }
  // Returns the entries directly in `folder`, sorted by name.
  virtual absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder) = 0;

  // Both methods remove a file. After RemoveFile, a power loss may bring the file back.
  virtual absl::Status RemoveFile(const std::string& path) = 0;
  virtual absl::Status RemoveFileDurably(const std::string& path) = 0;

  // Makes the folder `path` and the folders above it. Succeeds if `path` exists already.
  virtual absl::Status MakeFolders(const std::string& path) = 0;
  // Returns FailedPrecondition if the folder is not empty.
  virtual absl::Status RemoveFolder(const std::string& path) = 0;
};

// Returns no entries for a folder that does not exist.
inline absl::StatusOr<std::vector<FolderEntry>> ListOrNothing(BlobStore& blobs,
                                                              const std::string& folder) {
  absl::StatusOr<std::vector<FolderEntry>> listing = blobs.List(folder);
  if (absl::IsNotFound(listing.status())) listing.emplace();
  return listing;
}

// Returns the entry of a listing that has this name, or null.
inline const FolderEntry* FindEntry(const std::vector<FolderEntry>& listing,
                                    absl::string_view name) {
  const auto found = std::partition_point(listing.begin(), listing.end(),
                                          [&](const FolderEntry& one) { return one.name < name; });
  return found != listing.end() && found->name == name ? &*found : nullptr;
}

// Returns what Stat would, without a request if the listing of `folder` has the answer.
inline absl::StatusOr<FileInfo> StatEntry(BlobStore& blobs, const std::string& folder,
                                          const FolderEntry& entry) {
  if (entry.info) return *entry.info;
  return blobs.Stat(JoinPath(folder, entry.name));
}

inline absl::StatusOr<std::string> ReadBytes(ReadableFile& file, uint64_t offset, uint64_t size) {
  std::string bytes(size, '\0');
  absl::Status status = file.ReadAt(offset, absl::MakeSpan(bytes), Caching::kKeep);
  if (!status.ok()) return status;
  return bytes;
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_BLOB_STORE_H_
