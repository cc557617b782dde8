// The PeerNetwork of one rank of a real job.
#ifndef SHARDKEEP_CLIENT_PEER_TCP_NETWORK_H_
#define SHARDKEEP_CLIENT_PEER_TCP_NETWORK_H_

#include <memory>
#include <string>

#include "client/peer/peer_network.h"
#include "shardkeep/client.h"

namespace shardkeep {

class TcpNetwork : public PeerNetwork {
 public:
  // Reserves a port, and does not listen on it yet. Returns null if the rank has no other
  // ranks, or cannot reach them.
  static std::unique_ptr<TcpNetwork> Create(const ClientOptions& options);

  // Returns the rank's entry for its local plan.
  const v1::Peer& own() const { return own_; }

  std::shared_ptr<void> Serve(const v1::ReadSharing& sharing, PeerServer::Serve serve) override;
  absl::StatusOr<absl::Duration> Fetch(const v1::ReadSharing& sharing, const v1::Peer& peer,
                                       const BlockRange& range, absl::Span<char> out) override;

 private:
  v1::Peer own_;
  OwnedDescriptor reservation_;
  // The name under which this rank reaches the ranks on the coordinator's host.
  std::string coordinator_host_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PEER_TCP_NETWORK_H_
