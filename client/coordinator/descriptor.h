// Owns the file descriptor of a pipe or a socket.
#ifndef SHARDKEEP_CLIENT_COORDINATOR_DESCRIPTOR_H_
#define SHARDKEEP_CLIENT_COORDINATOR_DESCRIPTOR_H_

#include <poll.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

#include "absl/time/time.h"

namespace shardkeep {

class OwnedDescriptor {
 public:
  // `fd` is negative if the call that should have opened it has failed.
  explicit OwnedDescriptor(int fd = -1) : fd_(fd) {}
  OwnedDescriptor(OwnedDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  OwnedDescriptor& operator=(OwnedDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~OwnedDescriptor() {
    if (is_open()) close(fd_);
  }

  int fd() const { return fd_; }
  bool is_open() const { return fd_ >= 0; }

  // Returns true once poll() reports one of `events`, an error or a hang-up. Returns false after
  // `timeout`, or earlier if a signal arrives.
  bool Await(int16_t events, absl::Duration timeout) const {
    pollfd request{fd_, events};
    return poll(&request, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))) > 0;
  }

 private:
  int fd_;
};

struct Pipe {
  OwnedDescriptor read_end, write_end;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_COORDINATOR_DESCRIPTOR_H_
