// Storage on POSIX file systems, with direct I/O where they offer it.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <optional>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/storage/storage.h"

namespace shardkeep {
namespace {

namespace fs = std::filesystem;

// Below this size, a trip through the page cache costs less than it saves.
constexpr uint64_t kMinDirectBytes = 256 << 10;

absl::Status Error(int number, absl::string_view action, const std::string& path) {
  const absl::Status status =
      absl::ErrnoToStatus(number, absl::StrCat("cannot ", action, " ", Printable(path)));
  // Callers take these codes as facts about the path, and delete on the strength of them.
  // Unknown is kept for a save whose outcome is in doubt.
  const bool is_fact =
      number == ENOENT || number == ENOTDIR || number == EISDIR || number == ENOTEMPTY;
  const bool reads_as_fact =
      absl::IsNotFound(status) || absl::IsFailedPrecondition(status) || absl::IsUnknown(status);
  return reads_as_fact && !is_fact ? absl::UnavailableError(status.message()) : status;
}

absl::Status Check(int result, absl::string_view action, const std::string& path) {
  return result < 0 ? Error(errno, action, path) : absl::OkStatus();
}

bool IsAligned(uint64_t number) { return number % kIoAlignment == 0; }
bool IsAligned(const char* address) { return IsAligned(reinterpret_cast<uintptr_t>(address)); }

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags, mode_t mode = 0)
      : fd_(static_cast<int>(TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, mode)))) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int fd() const { return fd_; }
  // Network file systems report some write errors only here.
  int Close() { return close(std::exchange(fd_, -1)); }

 private:
  int fd_;
};

// A file is written wholly direct or wholly buffered: where pages are larger than kIoAlignment,
// a buffered write could put stale bytes over a neighbouring direct one.
class LocalWritableFile : public WritableFile {
 public:
  LocalWritableFile(std::string path, Descriptor file, uint64_t size, bool direct)
      : path_(std::move(path)), file_(std::move(file)), size_(size), direct_(direct) {}

  absl::Status WriteAt(uint64_t offset, absl::string_view bytes) override {
    if (!direct_) return WriteAll(offset, bytes);
    const size_t in_place = IsAligned(bytes.data()) ? bytes.size() & ~(kIoAlignment - 1) : 0;
    SK_RETURN_IF_ERROR(WriteAll(offset, bytes.substr(0, in_place)));
    if (in_place == bytes.size()) return absl::OkStatus();
    struct alignas(kIoAlignment) Page {
      char bytes[kIoAlignment];  // NOLINT(*-avoid-c-arrays)
    };
    const absl::string_view rest = bytes.substr(in_place);
    std::vector<Page> pages((rest.size() + kIoAlignment - 1) / kIoAlignment);
    std::memcpy(pages.data(), rest.data(), rest.size());
    return WriteAll(offset + in_place, {pages.data()->bytes, pages.size() * kIoAlignment});
  }

  absl::Status Finish() override {
    if (direct_ && !IsAligned(size_)) {
      SK_RETURN_IF_ERROR(Check(ftruncate(file_.fd(), static_cast<off_t>(size_)), "trim", path_));
    }
    SK_RETURN_IF_ERROR(Check(fsync(file_.fd()), "sync", path_));
    return Check(file_.Close(), "close", path_);
  }

 private:
  absl::Status WriteAll(uint64_t offset, absl::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = TEMP_FAILURE_RETRY(
          pwrite(file_.fd(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
      if (written <= 0) return Error(written == 0 ? ENOSPC : errno, "write", path_);
      bytes.remove_prefix(written);
      offset += written;
    }
    return absl::OkStatus();
  }

  const std::string path_;
  Descriptor file_;
  const uint64_t size_;
  const bool direct_;
};

class LocalReadableFile : public ReadableFile {
 public:
  LocalReadableFile(std::string path, Descriptor file, uint64_t size)
      : path_(std::move(path)), file_(std::move(file)), size_(size) {}

  uint64_t size() const override { return size_; }

  absl::Status ReadAt(uint64_t offset, absl::Span<char> out, Caching caching) override {
    size_t done = 0;
    if (caching == Caching::kBypass && out.size() >= kMinDirectBytes && IsAligned(offset) &&
        IsAligned(out.data())) {
      // Whatever this leaves, for whatever reason, the loop below reads or reports.
      const ssize_t count = pread(DirectFd(), out.data(), out.size() & ~(kIoAlignment - 1),
                                  static_cast<off_t>(offset));
      done = std::max<ssize_t>(count, 0);
    }
    while (done < out.size()) {
      const ssize_t count = TEMP_FAILURE_RETRY(pread(
          file_.fd(), out.data() + done, out.size() - done, static_cast<off_t>(offset + done)));
      if (count < 0) return Error(errno, "read", path_);
      if (count == 0) return Damaged(Printable(path_), " is truncated at byte ", offset + done);
      done += count;
    }
    return absl::OkStatus();
  }

 private:
  // Reopens the descriptor and not the path, which may name another file by now.
  int DirectFd() {
    std::call_once(direct_once_, [this] {
      direct_.emplace(absl::StrCat("/proc/self/fd/", file_.fd()), O_RDONLY | O_DIRECT);
    });
    return direct_->fd();
  }

  const std::string path_;
  const Descriptor file_;
  const uint64_t size_;
  std::once_flag direct_once_;
  std::optional<Descriptor> direct_;
};

FileKind ToKind(bool is_file, bool is_folder) {
  if (is_file) return FileKind::kFile;
  return is_folder ? FileKind::kFolder : FileKind::kOther;
}

class PosixStorage : public Storage {
 public:
  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                           uint64_t size_bytes,
                                                           Readers readers) override {
    Descriptor file(path, O_WRONLY | O_CREAT | O_EXCL, readers == Readers::kAll ? 0666 : 0600);
    SK_RETURN_IF_ERROR(Check(file.fd(), "create", path));
    const bool direct = size_bytes >= kMinDirectBytes && fcntl(file.fd(), F_SETFL, O_DIRECT) == 0;
    // Writes that extend a file take turns; writes into reserved space run side by side.
    if (direct &&
        TEMP_FAILURE_RETRY(fallocate(file.fd(), 0, 0, static_cast<off_t>(size_bytes))) < 0 &&
        errno != EOPNOTSUPP) {
      return Error(errno, "reserve space for", path);
    }
    return std::make_unique<LocalWritableFile>(path, std::move(file), size_bytes, direct);
  }

  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) override {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    Descriptor file(path, O_RDONLY | O_NONBLOCK);
    SK_RETURN_IF_ERROR(Check(file.fd(), "open", path));
    struct stat info {};
    SK_RETURN_IF_ERROR(Check(fstat(file.fd(), &info), "examine", path));
    if (!S_ISREG(info.st_mode)) {
      return absl::FailedPreconditionError(absl::StrCat(Printable(path), " is not a regular file"));
    }
    SK_RETURN_IF_ERROR(Check(fcntl(file.fd(), F_SETFL, 0), "open", path));
    return std::make_unique<LocalReadableFile>(path, std::move(file), info.st_size);
  }

  absl::StatusOr<FileInfo> Examine(const std::string& path) override {
    struct stat info {};
    SK_RETURN_IF_ERROR(Check(stat(path.c_str(), &info), "find", path));
    return FileInfo{ToKind(S_ISREG(info.st_mode), S_ISDIR(info.st_mode)),
                    static_cast<uint64_t>(info.st_size), info.st_ino,
                    absl::TimeFromTimespec(info.st_mtim), absl::TimeFromTimespec(info.st_ctim)};
  }

  absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder) override {
    std::vector<FolderEntry> entries;
    std::error_code error;
    for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
      std::error_code gone;
      const bool link = it->is_symlink(gone);
      entries.push_back({it->path().filename(), ToKind(!link && it->is_regular_file(gone),
                                                       !link && it->is_directory(gone))});
    }
    if (error) return Error(error.value(), "list", folder);
    std::sort(entries.begin(), entries.end(),
              [](const FolderEntry& a, const FolderEntry& b) { return a.name < b.name; });
    return entries;
  }

  absl::StatusOr<std::string> Resolve(const std::string& path) override {
    std::error_code error;
    std::string resolved = fs::weakly_canonical(path, error);
    if (error) return Error(error.value(), "resolve", path);
    return resolved;
  }

  absl::Status MakeFolder(const std::string& path) override {
    return Check(mkdir(path.c_str(), 0777), "create the folder", path);
  }

  absl::Status SyncFolder(const std::string& path) override {
    const Descriptor folder(path, O_RDONLY | O_DIRECTORY);
    SK_RETURN_IF_ERROR(Check(folder.fd(), "open the folder", path));
    // EINVAL: this file system's folders cannot be synced, and need not be.
    if (fsync(folder.fd()) < 0 && errno != EINVAL) return Error(errno, "sync the folder", path);
    return absl::OkStatus();
  }

  absl::Status Publish(const std::string& from, const std::string& to) override {
    return Check(rename(from.c_str(), to.c_str()), "publish", to);
  }

  absl::Status RemoveFile(const std::string& path) override {
    return Check(unlink(path.c_str()), "remove", path);
  }

  absl::Status RemoveFolder(const std::string& path) override {
    if (rmdir(path.c_str()) == 0) return absl::OkStatus();
    // POSIX allows either for a folder that is not empty.
    return Error(errno == EEXIST ? ENOTEMPTY : errno, "remove the folder", path);
  }
};

}  // namespace

Storage& LocalStorage() {
  static auto* const storage = new PosixStorage;  // Outlives threads that run during exit.
  return *storage;
}

}  // namespace shardkeep
