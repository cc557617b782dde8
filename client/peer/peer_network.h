// The seam between the code that passes bytes among ranks and the network that carries them.
#ifndef SHARDKEEP_CLIENT_PEER_PEER_NETWORK_H_
#define SHARDKEEP_CLIENT_PEER_PEER_NETWORK_H_

#include <memory>

#include "client/peer/transport.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {

// How the ranks reach each other.
class PeerNetwork {
 public:
  virtual ~PeerNetwork() = default;
  // Answers requests with `serve`, until the result is destroyed. Returns null if it cannot.
  virtual std::shared_ptr<void> Serve(const v1::ReadSharing& sharing, PeerServer::Serve serve) = 0;
  // See FetchFromPeer.
  virtual absl::StatusOr<absl::Duration> Fetch(const v1::ReadSharing& sharing, const v1::Peer& peer,
                                               const BlockRange& range, absl::Span<char> out) = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PEER_PEER_NETWORK_H_
