#include "client/coordinator/local_rendezvous.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/text.h"
#include "common/format/checksum.h"

namespace shardkeep {
namespace {

constexpr absl::Duration kRendezvousPause = absl::Milliseconds(10);
// How long the server waits for a rank that has connected to send its number.
constexpr absl::Duration kRequestTimeout = absl::Seconds(1);

class SocketName {
 public:
  explicit SocketName(const std::string& key) {
    const std::string name = absl::StrCat("shardkeep/", geteuid(), "/", absl::Hex(Hash64(key)));
    // The zero byte before the name puts it into the abstract namespace.
    name.copy(&address_.sun_path[1], name.size());
    size_ = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  }

  const sockaddr* address() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{AF_UNIX};
  socklen_t size_;
};

// A socket of this type delivers each message whole.
OwnedDescriptor NewPacketSocket() {
  return OwnedDescriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

bool PeerIsSameUser(const OwnedDescriptor& connection) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(connection.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

bool SendPacket(const OwnedDescriptor& connection, const std::string& text) {
  return send(connection.fd(), text.data(), text.size(), MSG_NOSIGNAL) == std::ssize(text);
}

// Returns nothing if the other side has closed the connection.
std::optional<std::string> ReceivePacket(const OwnedDescriptor& connection) {
  std::array<char, 1 << 14> buffer{};
  const ssize_t size = recv(connection.fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (size <= 0) return std::nullopt;
  return std::string(buffer.data(), size);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RendezvousServer>> RendezvousServer::Start(
    const std::string& key, std::string message, int world_size, absl::Duration timeout,
    Interruption& interruption) {
  const SocketName name(key);
  OwnedDescriptor listener = NewPacketSocket();
  if (!listener.is_open()) return absl::ErrnoToStatus(errno, "cannot make a socket");
  const absl::Time deadline = absl::Now() + timeout;
  // An earlier client of this job may still be waiting for its last rank.
  while (bind(listener.fd(), name.address(), name.size()) != 0) {
    if (errno != EADDRINUSE) return absl::ErrnoToStatus(errno, "cannot name a socket");
    if (interruption.Fired()) return Interruption::Error();
    if (absl::Now() > deadline) {
      return absl::UnavailableError(
          "another process on this host is rank 0 of the same launch. Give each start of a job its "
          "own SHARDKEEP_LAUNCH");
    }
    absl::SleepFor(kRendezvousPause);
  }
  if (listen(listener.fd(), SOMAXCONN) != 0) return absl::ErrnoToStatus(errno, "cannot listen");
  return std::unique_ptr<RendezvousServer>(
      new RendezvousServer(std::move(listener), std::move(message), world_size));
}

RendezvousServer::RendezvousServer(OwnedDescriptor listener, std::string message, int world_size)
    : message_(std::move(message)),
      world_size_(world_size),
      listener_(std::move(listener)),
      thread_([this] { Serve(); }) {}

RendezvousServer::~RendezvousServer() { StopServing(); }

void RendezvousServer::Serve() {
  while (!stopping_ && std::ssize(connections_) < world_size_ - 1) {
    if (!listener_.Await(POLLIN, kRendezvousPause)) continue;
    OwnedDescriptor connection(accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!connection.is_open()) absl::SleepFor(kRendezvousPause);
    if (!PeerIsSameUser(connection) || !connection.Await(POLLIN, kRequestTimeout)) continue;
    int rank = 0;
    if (!absl::SimpleAtoi(ReceivePacket(connection).value_or(""), &rank)) continue;
    // A rank that asks a second time is making its next client, and must wait for the next server.
    if (rank <= 0 || rank >= world_size_ || connections_.contains(rank)) continue;
    if (SendPacket(connection, message_)) connections_.emplace(rank, std::move(connection));
  }
  listener_ = OwnedDescriptor();
  has_served_all_ = !stopping_;
}

void RendezvousServer::StopServing() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

void RendezvousServer::AwaitDepartures(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (!has_served_all_ && absl::Now() < deadline) absl::SleepFor(kRendezvousPause);
  StopServing();
  for (const auto& [rank, connection] : connections_) {
    while (absl::Now() < deadline && !connection.Await(POLLIN, kRendezvousPause)) {
    }
  }
}

absl::StatusOr<RendezvousReply> JoinRendezvous(const std::string& key, int rank,
                                               absl::Duration timeout, Interruption& interruption) {
  const SocketName name(key);
  const absl::Time deadline = absl::Now() + timeout;
  const auto may_wait = [&] { return !interruption.Fired() && absl::Now() < deadline; };
  for (; may_wait(); absl::SleepFor(kRendezvousPause)) {
    OwnedDescriptor connection = NewPacketSocket();
    if (!connection.is_open()) return absl::ErrnoToStatus(errno, "cannot make a socket");
    if (connect(connection.fd(), name.address(), name.size()) != 0) continue;
    if (!PeerIsSameUser(connection)) {
      return absl::PermissionDeniedError(
          "a process of another user holds the socket at which this job's ranks meet. Set "
          "SHARDKEEP_LAUNCH to another text, or SHARDKEEP_ADDRESS to a running coordinator");
    }
    if (!SendPacket(connection, absl::StrCat(rank))) continue;
    while (may_wait() && !connection.Await(POLLIN, kRendezvousPause)) {
    }
    if (std::optional<std::string> message = ReceivePacket(connection)) {
      return RendezvousReply{*std::move(message), std::move(connection)};
    }
  }
  if (interruption.Fired()) return Interruption::Error();
  return absl::DeadlineExceededError(
      absl::StrCat("rank 0 has not called Client::Connect after ", FormatSeconds(timeout),
                   ", so rank ", rank, " does not know where the coordinator is. Missing: 0"));
}

}  // namespace shardkeep
