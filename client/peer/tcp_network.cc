#include "client/peer/tcp_network.h"

#include "absl/strings/match.h"
#include "client/coordinator/hosts.h"
#include "client/environment.h"
#include "common/format/checksum.h"
#include "common/format/little_endian.h"

namespace shardkeep {

std::unique_ptr<TcpNetwork> TcpNetwork::Create(const ClientOptions& options) {
  const absl::StatusOr<Address> coordinator = ParseAddress(options.address);
  if (options.world_size == 1 || !coordinator.ok()) return nullptr;
  const std::string host = OwnAddressToward(coordinator->host);
  if (host.empty()) return nullptr;
  const bool is_local = IsLoopbackHost(host);
  Address any{absl::StrContains(host, ':') ? "::" : "0.0.0.0"};
  absl::StatusOr<OwnedDescriptor> reservation = BindTo(any);
  if (!reservation.ok()) return nullptr;

  auto network = std::make_unique<TcpNetwork>();
  network->reservation_ = *std::move(reservation);
  network->coordinator_host_ = is_local ? kLoopbackHost : coordinator->host;
  v1::Peer& own = network->own_;
  own.set_rank(options.rank);
  if (!is_local) own.set_host(host);
  own.set_port(any.port);
  own.set_node(ReadLittle<uint64_t>(Fingerprint(NodeName(options)).data()));
  own.set_always(options.read_once == ReadOnce::kAlways);
  own.set_uses_tls(!options.tls.ca_file.empty());
  return network;
}

std::shared_ptr<void> TcpNetwork::Serve(const v1::ReadSharing& sharing, PeerServer::Serve serve) {
  absl::StatusOr<std::unique_ptr<PeerServer>> server =
      PeerServer::Start({sharing.listen_host(), static_cast<int>(own_.port())},
                        {sharing.key(), own_.rank(), sharing.uses_tls()}, std::move(serve));
  return server.ok() ? *std::move(server) : nullptr;
}

absl::StatusOr<absl::Duration> TcpNetwork::Fetch(const v1::ReadSharing& sharing,
                                                 const v1::Peer& peer, const BlockRange& range,
                                                 absl::Span<char> out) {
  const Address address{peer.host().empty() ? coordinator_host_ : peer.host(),
                        static_cast<int>(peer.port())};
  return FetchFromPeer(address, {sharing.key(), peer.rank(), sharing.uses_tls()}, range, out);
}

}  // namespace shardkeep
