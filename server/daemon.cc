#include "server/daemon.h"

#include <arpa/inet.h>
#include <netdb.h>

#include "common/base/address.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/storage/path.h"
#include "server/rendezvous/coordinator.h"
#include "server/rpc/rpc_server.h"

namespace shardkeep {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);

bool IsLoopback(const sockaddr& address) {
  if (address.sa_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
  }
  return address.sa_family == AF_INET &&
         ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr) >> 24 ==
             IN_LOOPBACKNET;
}

absl::Status RequireLoopback(const std::string& host) {
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, nullptr, &found); error != 0) {
    return Invalid("cannot resolve ", host, ": ", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    if (!IsLoopback(*found->ai_addr)) {
      return Invalid(host, " is not a loopback address. Whoever can reach it could replace the ",
                     "checkpoints under the roots; pass --token-file, or --insecure if the network "
                     "is trusted");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Catalog>> OpenCatalog(const std::optional<std::string>& folder) {
  if (!folder) return Catalog::OpenInMemory();
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(*folder));
  return Catalog::Open(clean);
}

}  // namespace

Daemon::Daemon() : pool_(2 * kMaxOpenAttempts) {}

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const DaemonOptions& options,
                                                      Storage& storage) {
  absl::StatusOr<Address> address = ParseAddress(options.listen);
  SK_RETURN_IF_ERROR(Annotate(address.status(), "--listen"));
  if (!options.insecure && options.token.empty())
    SK_RETURN_IF_ERROR(Annotate(RequireLoopback(address->host), "--listen"));
  auto rooted = RootedStorage::Create(storage, options.roots);
  SK_RETURN_IF_ERROR(Annotate(rooted.status(), "--root"));
  auto catalog = OpenCatalog(options.catalog);
  SK_RETURN_IF_ERROR(Annotate(catalog.status(), "--catalog"));

  std::unique_ptr<Daemon> daemon(new Daemon);
  daemon->storage_ = *std::move(rooted);
  daemon->catalog_ = *std::move(catalog);
  daemon->coordinator_ = std::make_unique<Coordinator>(
      Services{daemon->clock_, *daemon->storage_, *daemon->catalog_}, daemon->pool_);
  SK_ASSIGN_OR_RETURN(daemon->server_,
                      RpcServer::Start(address->ToString(), options.token, *daemon->coordinator_));
  address->port = daemon->server_->port();
  daemon->address_ = address->ToString();
  daemon->ticker_ = std::thread([self = daemon.get()] {
    while (!self->stopping_.WaitForNotificationWithTimeout(kTick)) {
      self->clock_.Advance(kTick);
      self->coordinator_->ExpireOverdue();
    }
  });
  return daemon;
}

Daemon::~Daemon() {
  stopping_.Notify();
  if (ticker_.joinable()) ticker_.join();
  pool_.Stop();
  if (coordinator_) coordinator_->Stop();
  server_.reset();
}

}  // namespace shardkeep
