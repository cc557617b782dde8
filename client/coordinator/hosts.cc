#include "client/coordinator/hosts.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <memory>
#include <system_error>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "client/coordinator/descriptor.h"
#include "client/environment.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"

namespace shardkeep {
namespace {

using ResolvedAddresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<ResolvedAddresses> ResolveHost(const Address& address, int socket_type) {
  addrinfo hints{};
  hints.ai_socktype = socket_type;
  addrinfo* found = nullptr;
  const std::string port = absl::StrCat(address.port);
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    return absl::UnavailableError(gai_strerror(error));
  }
  return ResolvedAddresses(found, freeaddrinfo);
}

absl::StatusOr<OwnedDescriptor> ConnectOne(const addrinfo& peer, absl::Duration timeout) {
  OwnedDescriptor probe(socket(peer.ai_family, peer.ai_socktype | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  int error = 0;
  if (!probe.is_open() || connect(probe.fd(), peer.ai_addr, peer.ai_addrlen) != 0) error = errno;
  const absl::Time deadline = absl::Now() + timeout;
  while (error == EINPROGRESS) {
    socklen_t size = sizeof(error);
    if (probe.Await(POLLOUT, kStopPollInterval)) {
      if (getsockopt(probe.fd(), SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
    } else if (absl::Status stopped = CheckNotStopped(); !stopped.ok()) {
      return stopped;
    } else if (absl::Now() > deadline) {
      error = ETIMEDOUT;
    }
  }
  if (error == 0) return probe;
  return absl::UnavailableError(std::generic_category().message(error));
}

}  // namespace

bool IsLoopbackHost(absl::string_view host) {
  return host == "localhost" || host == "::1" || absl::StartsWith(host, "127.");
}

// Connecting a datagram socket only chooses a route, and sends nothing.
std::string OwnAddressToward(const std::string& host) {
  const absl::StatusOr<ResolvedAddresses> resolved = ResolveHost({host, 1}, SOCK_DGRAM);
  if (!resolved.ok()) return "";
  const addrinfo& peer = **resolved;
  const OwnedDescriptor probe(socket(peer.ai_family, peer.ai_socktype | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> text{};
  const bool found =
      connect(probe.fd(), peer.ai_addr, peer.ai_addrlen) == 0 &&
      getsockname(probe.fd(), own, &size) == 0 &&
      getnameinfo(own, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0;
  return found ? text.data() : "";
}

bool AllRanksAreLocal(int world_size) {
  return EnvironmentVariable("LOCAL_WORLD_SIZE") == absl::StrCat(world_size);
}

CoordinatorHosts ChooseHosts(const std::string& rendezvous_host, int world_size) {
  const std::string variable = EnvironmentVariable("SHARDKEEP_HOST");
  const std::string named(absl::StripSuffix(absl::StripPrefix(variable, "["), "]"));
  if (!named.empty()) return {named, {named}};
  const bool launcher_is_silent = EnvironmentVariable("LOCAL_WORLD_SIZE").empty();
  if (launcher_is_silent ? IsLoopbackHost(rendezvous_host) : AllRanksAreLocal(world_size))
    return {};

  CoordinatorHosts hosts{kAllInterfaces, {}};
  for (const std::string& name : {OwnAddressToward(rendezvous_host), rendezvous_host, HostName()}) {
    if (name.empty() || IsLoopbackHost(name)) continue;
    if (!absl::c_linear_search(hosts.advertised, name)) hosts.advertised.push_back(name);
  }
  // A host that has no other name can be reached only by the ranks that run on it.
  return hosts.advertised.empty() ? CoordinatorHosts() : hosts;
}

absl::StatusOr<OwnedDescriptor> ConnectTo(const Address& address, absl::Duration timeout) {
  SK_ASSIGN_OR_RETURN(const ResolvedAddresses resolved, ResolveHost(address, SOCK_STREAM));
  absl::StatusOr<OwnedDescriptor> connection;
  for (const addrinfo* peer = resolved.get(); peer != nullptr; peer = peer->ai_next) {
    connection = ConnectOne(*peer, timeout);
    if (!absl::IsUnavailable(connection.status())) break;
  }
  return connection;
}

absl::Status ProbeAddress(const Address& address, absl::Duration timeout,
                          Interruption& interruption) {
  const StopScope scope(
      [&] { return interruption.Fired() ? Interruption::Error() : absl::OkStatus(); });
  return ConnectTo(address, timeout).status();
}

absl::StatusOr<OwnedDescriptor> BindTo(Address& address) {
  SK_ASSIGN_OR_RETURN(const ResolvedAddresses resolved, ResolveHost(address, SOCK_STREAM));
  OwnedDescriptor bound(socket(resolved->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  socklen_t size = resolved->ai_addrlen;
  if (setsockopt(bound.fd(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(bound.fd(), resolved->ai_addr, size) != 0 ||
      getsockname(bound.fd(), resolved->ai_addr, &size) != 0) {
    return absl::UnavailableError(std::generic_category().message(errno));
  }
  // The port has the same place in an IPv6 address.
  address.port = ntohs(reinterpret_cast<const sockaddr_in*>(resolved->ai_addr)->sin_port);
  return bound;
}

}  // namespace shardkeep
