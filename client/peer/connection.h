// A TCP connection between two ranks, with or without TLS, whose every wait has a time limit.
#ifndef SHARDKEEP_CLIENT_PEER_CONNECTION_H_
#define SHARDKEEP_CLIENT_PEER_CONNECTION_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/coordinator/descriptor.h"

struct ssl_st;

namespace shardkeep {

// The waits also end if the thread's StopScope says so.
class PeerConnection {
 public:
  enum class Role { kClient, kServer };

  explicit PeerConnection(OwnedDescriptor socket);
  PeerConnection(const PeerConnection&) = delete;
  PeerConnection& operator=(const PeerConnection&) = delete;
  ~PeerConnection();

  // All later calls must end within `time` from now.
  void Allow(absl::Duration time);

  // Starts TLS 1.3, in which both ends prove that they know `secret`. Ranks have no certificates.
  absl::Status Secure(Role role, const std::string& secret);

  absl::Status Send(absl::string_view bytes);
  // Sends a range of an open file without copying it. It needs a connection with no TLS, and blocks
  // SIGPIPE for the rest of the thread's life.
  absl::Status SendFromFile(int file, uint64_t offset, uint64_t size);
  absl::Status Receive(absl::Span<char> out);

 private:
  // These move at least one byte, and return how many. They return -1 after setting `error_`.
  int SendSome(const char* data, int size);
  int ReceiveSome(char* data, int size);
  bool AwaitAfterError(int16_t events);
  absl::Status Failure() const;

  OwnedDescriptor socket_;
  absl::Time deadline_ = absl::InfinitePast();
  absl::Status error_;
  std::string secret_;
  ssl_st* tls_ = nullptr;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PEER_CONNECTION_H_
