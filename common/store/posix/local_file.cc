#include "common/store/posix/local_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <optional>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/posix/system_call.h"

namespace shardkeep::posix {
namespace {

// Below this size, I/O through the page cache is cheaper than direct I/O.
constexpr uint64_t kMinDirectBytes = 256 << 10;

// The kernel's `struct statx` as of Linux 6.1. The headers of older systems lack these fields.
struct DirectIoStatx {
  static constexpr unsigned kMask = 0x2000;  // STATX_DIOALIGN
  uint32_t mask;
  std::array<char, 148> before;
  uint32_t memory_alignment;
  uint32_t offset_alignment;
  std::array<char, 96> after;
};
static_assert(sizeof(DirectIoStatx) == sizeof(struct statx));

// Returns the number that the offsets, sizes and addresses of direct I/O on `file` must be
// multiples of, or 0 if direct I/O must not be used. The number is a whole number of pages, so that
// a buffered write never shares a page with a direct one.
uint64_t DirectAlignment(const Descriptor& file) {
  const auto page_bytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  struct statx answer {};
  const int result = statx(file.fd(), "", AT_EMPTY_PATH, DirectIoStatx::kMask, &answer);
  const auto info = std::bit_cast<DirectIoStatx>(answer);
  // Older kernels and most network file systems do not report an alignment. Try the page size,
  // since they refuse a request that they cannot serve.
  if (result != 0 || (info.mask & DirectIoStatx::kMask) == 0) return page_bytes;
  const uint64_t needed =
      std::max<uint64_t>({page_bytes, info.memory_alignment, info.offset_alignment});
  return info.offset_alignment != 0 && kMaxIoAlignment % needed == 0 ? needed : 0;
}

uint64_t AddressOf(const char* data) { return reinterpret_cast<uintptr_t>(data); }

// Uses direct I/O until a write cannot be made that way, and the page cache from then on.
class LocalWritableFile : public WritableFile {
 public:
  LocalWritableFile(std::string path, Descriptor file, uint64_t size, uint64_t alignment)
      : path_(std::move(path)), file_(std::move(file)), size_(size), alignment_(alignment) {}

  uint64_t direct_alignment() const override { return direct_ ? alignment_ : 0; }

  absl::Status WriteAt(uint64_t offset, absl::string_view bytes) override {
    if (direct_) {
      const uint64_t end = offset + bytes.size();
      if (offset % alignment_ == 0 && (end % alignment_ == 0 || end == size_)) {
        // EINVAL means that the file system accepted O_DIRECT but refuses this write.
        absl::Status status = WriteDirectly(offset, bytes);
        if (!absl::IsInvalidArgument(status)) return status;
      }
      SK_RETURN_IF_ERROR(Check(fcntl(file_.fd(), F_SETFL, 0), "stop direct I/O on", path_));
      direct_ = false;
    }
    return WriteAll(offset, bytes);
  }

  // A failed write or sync is not retried here. The kernel may have dropped the bytes of an earlier
  // write, and would then report the second try as a success.
  absl::Status Finish() override {
    if (padded_) {
      SK_RETURN_IF_ERROR(Check(ftruncate(file_.fd(), static_cast<off_t>(size_)), "trim", path_));
    }
    SK_RETURN_IF_ERROR(Check(fsync(file_.fd()), "sync", path_));
    return Check(file_.Close(), "close", path_);
  }

 private:
  absl::Status WriteDirectly(uint64_t offset, absl::string_view bytes) {
    const bool is_aligned = AddressOf(bytes.data()) % alignment_ == 0;
    const size_t in_place = is_aligned ? bytes.size() / alignment_ * alignment_ : 0;
    SK_RETURN_IF_ERROR(WriteAll(offset, bytes.substr(0, in_place)));
    const absl::string_view rest = bytes.substr(in_place);
    if (rest.empty()) return absl::OkStatus();
    const size_t padded_bytes = (rest.size() + alignment_ - 1) / alignment_ * alignment_;
    std::vector<char> room(padded_bytes + alignment_);
    char* const copy = room.data() + (alignment_ - AddressOf(room.data()) % alignment_);
    std::memcpy(copy, rest.data(), rest.size());
    if (padded_bytes > rest.size()) padded_ = true;
    return WriteAll(offset + in_place, {copy, padded_bytes});
  }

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
  const uint64_t alignment_;
  std::atomic<bool> direct_ = alignment_ != 0;
  // True once a padded write has gone past the end of the file, so that Finish must truncate it.
  std::atomic<bool> padded_ = false;
};

class LocalReadableFile : public ReadableFile {
 public:
  LocalReadableFile(std::string path, Descriptor file, uint64_t size)
      : path_(std::move(path)), file_(std::move(file)), size_(size) {}

  uint64_t size() const override { return size_; }

  absl::Status ReadAt(uint64_t offset, absl::Span<char> out, Caching caching) override {
    const bool bypass = caching == Caching::kBypass && out.size() >= kMinDirectBytes;
    size_t done = bypass ? ReadDirectly(offset, out) : 0;
    while (done < out.size()) {
      const ssize_t count = Retry([&] {
        return pread(file_.fd(), out.data() + done, out.size() - done,
                     static_cast<off_t>(offset + done));
      });
      if (count < 0) return Error(errno, "read", path_);
      if (count == 0) return Damaged(Printable(path_), " is truncated at byte ", offset + done);
      done += count;
    }
    return absl::OkStatus();
  }

 private:
  // Returns the number of bytes that it has read with direct I/O. Whatever stopped it, the caller
  // reads the rest or reports the error.
  size_t ReadDirectly(uint64_t offset, absl::Span<char> out) {
    std::call_once(direct_once_, [this] {
      alignment_ = DirectAlignment(file_);
      // Reopen the descriptor and not the path, which may name another file by now.
      if (alignment_ != 0)
        direct_.emplace(absl::StrCat("/proc/self/fd/", file_.fd()), O_RDONLY | O_DIRECT);
    });
    if (!direct_ || offset % alignment_ != 0 || AddressOf(out.data()) % alignment_ != 0) return 0;
    return std::max<ssize_t>(0,
                             pread(direct_->fd(), out.data(), out.size() / alignment_ * alignment_,
                                   static_cast<off_t>(offset)));
  }

  const std::string path_;
  const Descriptor file_;
  const uint64_t size_;
  std::once_flag direct_once_;
  uint64_t alignment_ = 0;
  std::optional<Descriptor> direct_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                         uint64_t size_bytes, Readers readers) {
  // This call is not retried. A failed try may have created the file, and a second try could not
  // tell whether the file is its own.
  Descriptor file(TEMP_FAILURE_RETRY(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                          readers == Readers::kAll ? 0666 : 0600)));
  SK_RETURN_IF_ERROR(Check(file.fd(), "create", path));
  uint64_t alignment = size_bytes >= kMinDirectBytes ? DirectAlignment(file) : 0;
  if (alignment != 0 && fcntl(file.fd(), F_SETFL, O_DIRECT) != 0) alignment = 0;
  // Writes that extend a file run one at a time, while writes into reserved space run in parallel.
  // File systems refuse to reserve space with all kinds of errors, and only a lack of room means
  // that the writes would fail too.
  if (alignment != 0 &&
      TEMP_FAILURE_RETRY(fallocate(file.fd(), 0, 0, static_cast<off_t>(size_bytes))) < 0 &&
      (errno == ENOSPC || errno == EDQUOT)) {
    return Error(errno, "reserve space for", path);
  }
  return std::make_unique<LocalWritableFile>(path, std::move(file), size_bytes, alignment);
}

absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor file(path, O_RDONLY | O_NONBLOCK);
  SK_RETURN_IF_ERROR(Check(file.fd(), "open", path));
  struct stat info {};
  SK_RETURN_IF_ERROR(Check(Retry([&] { return fstat(file.fd(), &info); }), "examine", path));
  if (!S_ISREG(info.st_mode)) {
    return absl::FailedPreconditionError(absl::StrCat(Printable(path), " is not a regular file"));
  }
  SK_RETURN_IF_ERROR(Check(fcntl(file.fd(), F_SETFL, 0), "open", path));
  return std::make_unique<LocalReadableFile>(path, std::move(file), info.st_size);
}

}  // namespace shardkeep::posix
