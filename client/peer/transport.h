// Carries ranges of shard files from one rank to another. Each range has a TCP connection of its
// own. docs/reference/protocol.md describes the bytes.
#ifndef SHARDKEEP_CLIENT_PEER_TRANSPORT_H_
#define SHARDKEEP_CLIENT_PEER_TRANSPORT_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/coordinator/descriptor.h"
#include "common/base/address.h"

namespace shardkeep {

// A load that shares reads names a file by its index in the manifest, and counts blocks. The memory
// tier names a file by its number, and counts bytes.
struct BlockRange {
  uint64_t file = 0;
  uint64_t first = 0;
  uint64_t count = 0;
};

// Bytes that stay valid for as long as `owner` exists.
struct HeldBytes {
  std::shared_ptr<const void> owner;
  absl::string_view bytes;
  // If this is not negative, the bytes are also in that open file, from `file_offset` on.
  int file = -1;
  uint64_t file_offset = 0;
};

// Opens one rank's server during one attempt.
struct PeerAccess {
  PeerAccess(absl::string_view key, uint32_t rank, bool uses_tls);

  std::string secret;
  bool uses_tls;
};

// Fills `out` with the range, and returns how long the bytes took on the network. Returns NotFound
// if the peer is well but cannot give this range.
absl::StatusOr<absl::Duration> FetchFromPeer(const Address& address, const PeerAccess& access,
                                             const BlockRange& range, absl::Span<char> out);

class PeerServer {
 public:
  // It is called on several threads at once.
  using Serve = std::function<absl::StatusOr<HeldBytes>(const BlockRange&)>;

  static absl::StatusOr<std::unique_ptr<PeerServer>> Start(Address address, PeerAccess access,
                                                           Serve serve);
  // Cuts off the transfers that are under way.
  ~PeerServer();

 private:
  PeerServer(OwnedDescriptor listener, PeerAccess access, Serve serve);

  void AcceptAll();
  absl::Status Answer(OwnedDescriptor socket) const;
  absl::Status CheckRunning() const;

  const OwnedDescriptor listener_;
  const PeerAccess access_;
  const Serve serve_;
  std::atomic<bool> is_stopping_ = false;
  std::thread acceptor_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PEER_TRANSPORT_H_
