#include "common/store/posix/system_call.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/text.h"

namespace shardkeep::posix {
namespace {

// Each pause is three times the one before.
constexpr absl::Duration kFirstRetryPause = absl::Milliseconds(5);
constexpr int kMaxRetries = 5;

}  // namespace

absl::Status Error(int number, absl::string_view action, const std::string& path) {
  const absl::Status status =
      absl::ErrnoToStatus(number, absl::StrCat("cannot ", action, " ", Printable(path)));
  // Callers take NotFound and FailedPrecondition as facts about the path, and delete files because
  // of them. Unknown is reserved for a save whose outcome is in doubt, and Aborted for a save that
  // another has overtaken. So any other errno that maps to these codes becomes Unavailable.
  const bool is_fact =
      number == ENOENT || number == ENOTDIR || number == EISDIR || number == ENOTEMPTY;
  const bool reads_as_fact = absl::IsNotFound(status) || absl::IsFailedPrecondition(status) ||
                             absl::IsUnknown(status) || absl::IsAborted(status);
  return reads_as_fact && !is_fact ? absl::UnavailableError(status.message()) : status;
}

absl::Status Check(ssize_t result, absl::string_view action, const std::string& path) {
  return result < 0 ? Error(errno, action, path) : absl::OkStatus();
}

ssize_t Retry(absl::FunctionRef<ssize_t()> call) {
  bool was_absent = false;
  absl::Duration pause = kFirstRetryPause;
  for (int retries = 0;;) {
    const ssize_t result = call();
    if (result >= 0) return result;
    if (errno == EINTR || (errno == ENOENT && !std::exchange(was_absent, true))) continue;
    if ((errno != EIO && errno != ESTALE) || retries++ == kMaxRetries) return result;
    absl::SleepFor(std::exchange(pause, 3 * pause));
  }
}

Descriptor::Descriptor(const std::string& path, int flags)
    : Descriptor(Retry([&] { return open(path.c_str(), flags | O_CLOEXEC); })) {}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

int Descriptor::Close() { return close(std::exchange(fd_, -1)); }

}  // namespace shardkeep::posix
