// Implements FileSystem with POSIX system calls.
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>

#include "common/base/status.h"
#include "common/store/location.h"
#include "common/store/posix/file_system.h"
#include "common/store/posix/local_file.h"
#include "common/store/posix/system_call.h"

namespace shardkeep::posix {
namespace {

namespace fs = std::filesystem;

FileKind ToKind(bool is_file, bool is_folder) {
  if (is_file) return FileKind::kFile;
  return is_folder ? FileKind::kFolder : FileKind::kOther;
}

// Returns 0, or returns -1 and sets errno, as a system call does.
int ReadFolder(const std::string& folder, std::vector<FolderEntry>& entries) {
  entries.clear();
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    std::error_code gone;
    const bool link = it->is_symlink(gone);
    entries.push_back({it->path().filename(), ToKind(!link && it->is_regular_file(gone),
                                                     !link && it->is_directory(gone))});
  }
  errno = error.value();
  return error ? -1 : 0;
}

// Makes a file that shares the blocks of another, as XFS and Btrfs can. Returns false if it cannot.
bool Reflink(const std::string& from, const std::string& to) {
  const Descriptor source(from, O_RDONLY);
  const Descriptor made(open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (made.fd() < 0) return false;
  if (ioctl(made.fd(), FICLONE, source.fd()) == 0) return true;
  unlink(to.c_str());
  return false;
}

class SystemCalls : public FileSystem {
 public:
  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                           uint64_t size_bytes,
                                                           Readers readers) override {
    return posix::CreateFile(path, size_bytes, readers);
  }

  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) override {
    return posix::OpenFile(path);
  }

  absl::Status Share(const std::string& from, const std::string& to) override {
    if (link(from.c_str(), to.c_str()) != 0) {
      const bool cannot_link = errno == EXDEV || errno == EPERM || errno == EMLINK ||
                               errno == EOPNOTSUPP || errno == ENOSYS;
      absl::Status error = Error(errno, "link to", from);
      if (!cannot_link) return error;
      if (!Reflink(from, to)) return absl::UnimplementedError(error.message());
    }
    // The file's writer may have died before it synced the file.
    const Descriptor file(to, O_RDONLY);
    SK_RETURN_IF_ERROR(Check(file.fd(), "open", to));
    return Check(fsync(file.fd()), "sync", to);
  }

  absl::StatusOr<FileInfo> Stat(const std::string& path) override {
    struct stat info {};
    SK_RETURN_IF_ERROR(Check(Retry([&] { return stat(path.c_str(), &info); }), "find", path));
    const absl::Time changed_at = absl::TimeFromTimespec(info.st_ctim);
    return FileInfo{
        ToKind(S_ISREG(info.st_mode), S_ISDIR(info.st_mode)), static_cast<uint64_t>(info.st_size),
        absl::StrCat(info.st_ino, ":", info.st_size, ":", absl::ToUnixNanos(changed_at), ";"),
        absl::TimeFromTimespec(info.st_mtim), changed_at};
  }

  absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder) override {
    std::vector<FolderEntry> entries;
    SK_RETURN_IF_ERROR(Check(Retry([&] { return ReadFolder(folder, entries); }), "list", folder));
    std::sort(entries.begin(), entries.end(),
              [](const FolderEntry& a, const FolderEntry& b) { return a.name < b.name; });
    return entries;
  }

  absl::StatusOr<std::string> Resolve(const std::string& path) override {
    std::array<char, PATH_MAX> resolved{};
    if (Retry([&] { return realpath(path.c_str(), resolved.data()) != nullptr ? 0 : -1; }) == 0) {
      return resolved.data();
    }
    if ((errno != ENOENT && errno != ENOTDIR) || path == "/") return Error(errno, "resolve", path);
    SK_ASSIGN_OR_RETURN(const std::string parent, Resolve(ParentPath(path)));
    return JoinPath(parent, BaseName(path));
  }

  absl::Status MakeFolder(const std::string& path) override {
    bool may_be_made = false;
    const auto make = [&] {
      if (mkdir(path.c_str(), 0777) == 0 || (errno == EEXIST && may_be_made)) return 0;
      may_be_made |= errno != ENOENT;
      return -1;
    };
    return Check(Retry(make), "create the folder", path);
  }

  absl::Status SyncFolder(const std::string& path) override {
    const Descriptor folder(path, O_RDONLY | O_DIRECTORY);
    SK_RETURN_IF_ERROR(Check(folder.fd(), "open the folder", path));
    // Unlike the sync of a file, the sync of a folder is safe to retry. A journal that has lost a
    // change fails every later sync too, and a file server has made the change before it answered.
    if (Retry([&] { return fsync(folder.fd()); }) == 0) return absl::OkStatus();
    const bool has_no_such_sync = errno == EINVAL || errno == EOPNOTSUPP || errno == ENOSYS;
    return has_no_such_sync ? absl::OkStatus() : Error(errno, "sync the folder", path);
  }

  // A rename is not retried: if the first try took effect, `from` may be another process's file by
  // now.
  absl::Status Rename(const std::string& from, const std::string& to) override {
    return Check(rename(from.c_str(), to.c_str()), "publish", to);
  }

  absl::Status RemoveFile(const std::string& path) override {
    return Check(Retry([&] { return unlink(path.c_str()); }), "remove", path);
  }

  absl::Status RemoveFolder(const std::string& path) override {
    if (Retry([&] { return rmdir(path.c_str()); }) == 0) return absl::OkStatus();
    // POSIX allows either EEXIST or ENOTEMPTY for a folder that is not empty.
    return Error(errno == EEXIST ? ENOTEMPTY : errno, "remove the folder", path);
  }
};

}  // namespace
}  // namespace shardkeep::posix

shardkeep::FileSystem& shardkeep::LocalFileSystem() {
  // The object is never destroyed, because other threads may still use it while the process exits.
  static auto* const files = new posix::SystemCalls;
  return *files;
}
