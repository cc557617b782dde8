#include "common/plan/peer_directory.h"

#include "absl/strings/match.h"

namespace shardkeep {

PeerDirectory::PeerDirectory(std::vector<const v1::Peer*> peers, std::string key)
    : peers_(std::move(peers)), key_(std::move(key)) {
  for (const v1::Peer* peer : peers_) {
    if (peer == nullptr) continue;
    uses_tls_ |= peer->uses_tls();
    if (!peer->host().empty() && any_host_ != "::")
      any_host_ = absl::StrContains(peer->host(), ':') ? "::" : "0.0.0.0";
  }
}

void PeerDirectory::Grant(v1::ReadSharing& access) const {
  access.set_key(key_);
  access.set_uses_tls(uses_tls_);
}

void PeerDirectory::AddPeer(uint32_t rank, v1::ReadSharing& access) const {
  v1::Peer& peer = *access.add_peers();
  peer.set_rank(rank);
  peer.set_host(peers_[rank]->host());
  peer.set_port(peers_[rank]->port());
}

void PeerDirectory::Listen(uint32_t rank, v1::ReadSharing& access) const {
  const std::string& host = peers_[rank]->host();
  access.set_listen_host(host.empty() ? any_host_ : host);
}

}  // namespace shardkeep
