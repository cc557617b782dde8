// A library for LD_PRELOAD that makes the folder $ODD_ROOT behave as network file systems and
// unusual disks do. All processes share their settings through the file $ODD_SETTINGS, which
// odd_file_system.py maps.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>

namespace {

struct Settings {
  // Each call decrements this counter, and the call that brings it to 0 fails with `error`.
  std::atomic<int64_t> countdown;
  int64_t error;
  // If this is not 0, the call that fails takes effect all the same.
  int64_t takes_effect;
  // Listings leave out the names that contain `hidden`, and this many lookups of such names fail.
  std::atomic<int64_t> failing_lookups;
  // If this is not 0, statx reports it as the alignment that direct I/O needs.
  int64_t stated_alignment;
  // If this is not 0, a direct write fails unless it has this alignment.
  int64_t real_alignment;
  int64_t refuses_direct_flag;
  int64_t fallocate_error;
  // These count the calls that a setting has changed, and the bytes written with direct I/O.
  std::atomic<int64_t> fired;
  std::atomic<int64_t> direct_bytes;
  std::array<char, 64> hidden;
};

Settings& Shared() {
  static auto* const settings = [] {
    const auto file =
        static_cast<int>(syscall(SYS_openat, AT_FDCWD, std::getenv("ODD_SETTINGS"), O_RDWR));
    void* memory = mmap(nullptr, sizeof(Settings), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) std::abort();
    return static_cast<Settings*>(memory);
  }();
  return *settings;
}

bool IsOdd(std::string_view path) {
  static const std::string_view root = std::getenv("ODD_ROOT");
  return path.starts_with(root);
}

std::string PathOf(int fd) {
  std::array<char, PATH_MAX> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(fd);
  return readlink(link.c_str(), path.data(), path.size() - 1) < 0 ? "" : path.data();
}

bool IsHidden(std::string_view path) {
  const std::string_view hidden = Shared().hidden.data();
  return !hidden.empty() && path.substr(path.rfind('/') + 1).find(hidden) != std::string_view::npos;
}

int Refuse(int64_t error) {
  ++Shared().fired;
  errno = static_cast<int>(error);
  return -1;
}

template <typename Call>
auto MayFail(std::string_view path, const Call& call) -> decltype(call()) {
  if (!IsOdd(path) || --Shared().countdown != 0) return call();
  if (Shared().takes_effect != 0) call();
  return Refuse(Shared().error);
}

template <typename Call>
int Lookup(const char* path, const Call& call) {
  if (IsOdd(path) && IsHidden(path) && --Shared().failing_lookups >= 0) return Refuse(ENOENT);
  return MayFail(path, call);
}

#define REAL(name) reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name))

}  // namespace

// These are the names that Shardkeep calls. Python's end in 64, and are left alone.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode =
      (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;  // NOLINT(clang-analyzer-*)
  va_end(rest);
  const auto call = [&] { return REAL(open)(path, flags, mode); };
  return (flags & O_CREAT) != 0 ? MayFail(path, call) : Lookup(path, call);
}

int stat(const char* path, struct stat* info) {
  return Lookup(path, [&] { return REAL(stat)(path, info); });
}

// A program that is built for glibc 2.28 calls this function in place of stat.
int __xstat(int /*version*/, const char* path, struct stat* info) { return stat(path, info); }

char* realpath(const char* path, char* resolved) {
  // dlsym may return the oldest version of realpath, which needs a buffer.
  if (resolved == nullptr) return canonicalize_file_name(path);
  char* result = nullptr;
  return MayFail(path,
                 [&] { return (result = REAL(realpath)(path, resolved)) != nullptr ? 0 : -1; }) == 0
             ? result
             : nullptr;
}

dirent* readdir(DIR* folder) {
  const std::string path = PathOf(dirfd(folder));
  dirent* entry = nullptr;
  const auto next = [&] {
    while ((entry = REAL(readdir)(folder)) != nullptr && IsOdd(path) && IsHidden(entry->d_name)) {
      ++Shared().fired;
    }
    return 0;
  };
  return MayFail(path, next) == 0 ? entry : nullptr;
}

int mkdir(const char* path, mode_t mode) {
  return MayFail(path, [&] { return REAL(mkdir)(path, mode); });
}

int rename(const char* from, const char* to) {
  return MayFail(from, [&] { return REAL(rename)(from, to); });
}

int unlink(const char* path) {
  return MayFail(path, [&] { return REAL(unlink)(path); });
}

int rmdir(const char* path) {
  return MayFail(path, [&] { return REAL(rmdir)(path); });
}

int fsync(int fd) {
  const std::string path = PathOf(fd);
  const int result = MayFail(path, [&] { return REAL(fsync)(fd); });
  // A sync that fails may have lost the file's bytes, and a second one does not bring them back.
  if (const int error = errno; result != 0 && IsOdd(path)) {
    std::ignore = REAL(ftruncate)(fd, 0);
    errno = error;
  }
  return result;
}

int ftruncate(int fd, off_t size) {
  return MayFail(PathOf(fd), [&] { return REAL(ftruncate)(fd, size); });
}

ssize_t pread(int fd, void* out, size_t size, off_t offset) {
  return MayFail(PathOf(fd), [&] { return REAL(pread)(fd, out, size, offset); });
}

ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) {
  const std::string path = PathOf(fd);
  if (IsOdd(path) && (REAL(fcntl)(fd, F_GETFL) & O_DIRECT) != 0) {
    const uint64_t numbers = size | offset | reinterpret_cast<uintptr_t>(data);
    const uint64_t alignment = Shared().real_alignment;
    if (alignment != 0 && numbers % alignment != 0) return Refuse(EINVAL);
    Shared().direct_bytes += static_cast<int64_t>(size);
  }
  return MayFail(path, [&] { return REAL(pwrite)(fd, data, size, offset); });
}

int fcntl(int fd, int command, ...) {
  va_list rest;
  va_start(rest, command);
  const auto argument = va_arg(rest, uintptr_t);  // NOLINT(clang-analyzer-*)
  va_end(rest);
  if (command == F_SETFL && (argument & O_DIRECT) != 0 && Shared().refuses_direct_flag != 0) {
    return Refuse(EINVAL);
  }
  return REAL(fcntl)(fd, command, argument);
}

int fallocate(int fd, int mode, off_t offset, off_t size) {
  if (Shared().fallocate_error != 0) return Refuse(Shared().fallocate_error);
  return MayFail(PathOf(fd), [&] { return REAL(fallocate)(fd, mode, offset, size); });
}

int statx(int fd, const char* path, int flags, unsigned mask, struct statx* info) {
  const int result = REAL(statx)(fd, path, flags, mask, info);
  if (result == 0 && Shared().stated_alignment != 0 && (mask & STATX_DIOALIGN) != 0) {
    info->stx_mask |= STATX_DIOALIGN;
    info->stx_dio_mem_align = info->stx_dio_offset_align = Shared().stated_alignment;
  }
  return result;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
