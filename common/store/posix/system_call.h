// Helpers for system calls on files: they convert errors to statuses and retry transient errors.
#ifndef SHARDKEEP_COMMON_STORE_POSIX_SYSTEM_CALL_H_
#define SHARDKEEP_COMMON_STORE_POSIX_SYSTEM_CALL_H_

#include <sys/types.h>

#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace shardkeep::posix {

// Converts the errno `number` to a status with the message "cannot <action> <path>".
absl::Status Error(int number, absl::string_view action, const std::string& path);

// Returns OK unless `result` is negative, in which case errno gives the error.
absl::Status Check(ssize_t result, absl::string_view action, const std::string& path);

// Makes a call that is safe to repeat, and returns its last result with errno set. A network file
// system answers EIO or ESTALE while a server fails over, and ENOENT while it renews a handle. So
// EIO and ESTALE are retried for about half a second, and ENOENT is believed only the second time.
ssize_t Retry(absl::FunctionRef<ssize_t()> call);

class Descriptor {
 public:
  // Takes ownership of `fd`, which is negative if the open failed.
  explicit Descriptor(ssize_t fd) : fd_(static_cast<int>(fd)) {}
  // Opens an existing file or folder, using Retry.
  Descriptor(const std::string& path, int flags);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Descriptor();

  int fd() const { return fd_; }
  // Returns the result of close(). Network file systems report some write errors only there.
  int Close();

 private:
  int fd_;
};

}  // namespace shardkeep::posix

#endif  // SHARDKEEP_COMMON_STORE_POSIX_SYSTEM_CALL_H_
