// System calls on files: their errors as statuses, and second tries for the errors that pass.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_SYSTEM_CALL_H_
#define SHARDKEEP_COMMON_STORE_POSIX_SYSTEM_CALL_H_

#include <sys/types.h>

#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace shardkeep::posix {

// `action` completes "cannot ... <path>".
absl::Status Error(int number, absl::string_view action, const std::string& path);

// OK unless `result` is negative, in which case errno gives the cause.
absl::Status Check(ssize_t result, absl::string_view action, const std::string& path);

// Makes a call that is safe to repeat, and returns its last result with errno. A network file
// system answers EIO or ESTALE while a server fails over, and ENOENT while it renews a handle. So
// the first two are retried for about half a second, and ENOENT must be given twice.
ssize_t Retry(absl::FunctionRef<ssize_t()> call);

class Descriptor {
 public:
  // Negative for a failed open.
  explicit Descriptor(ssize_t fd) : fd_(static_cast<int>(fd)) {}
  // Opens a file or a folder that exists, with Retry.
  Descriptor(const std::string& path, int flags);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Descriptor();

  int fd() const { return fd_; }
  // Network file systems report some write errors only here.
  int Close();

 private:
  int fd_;
};

}  // namespace shardkeep::posix

#endif  // SHARDKEEP_COMMON_STORE_POSIX_SYSTEM_CALL_H_
