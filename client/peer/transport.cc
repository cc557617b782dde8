#include "client/peer/transport.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <sys/socket.h>

#include <array>
#include <future>
#include <list>

#include "absl/time/clock.h"
#include "client/coordinator/hosts.h"
#include "client/io/pipeline.h"
#include "client/peer/connection.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/format/little_endian.h"

namespace shardkeep {
namespace {

// The ranks get their plans at different moments, so an owner may not be listening yet.
constexpr absl::Duration kConnectPatience = absl::Seconds(3);
constexpr absl::Duration kLongestSilence = absl::Seconds(5);
constexpr absl::Duration kLongestTransfer = absl::Seconds(10);
// An owner that waits for storage says so at this interval, and its readers wait this long at most.
constexpr absl::Duration kBusyInterval = absl::Seconds(1);
constexpr absl::Duration kLongestBusy = absl::Seconds(60);
constexpr size_t kMostConnections = 256;

constexpr char kBusy = 'B';
constexpr char kData = 'D';
constexpr char kRefused = 'R';

constexpr size_t kSecretBytes = SHA256_DIGEST_LENGTH;
constexpr size_t kRequestBytes = kSecretBytes + 3 * sizeof(uint64_t);

absl::StatusOr<OwnedDescriptor> ConnectPatiently(const Address& address) {
  const absl::Time deadline = absl::Now() + kConnectPatience;
  for (absl::Duration pause = absl::Milliseconds(1);;
       pause = std::min(2 * pause, kStopPollInterval)) {
    absl::StatusOr<OwnedDescriptor> socket = ConnectTo(address, deadline - absl::Now());
    if (!absl::IsUnavailable(socket.status()) || absl::Now() > deadline) return socket;
    SK_RETURN_IF_ERROR(CheckNotStopped());
    absl::SleepFor(pause);
  }
}

}  // namespace

// Each rank has its own secret, so that whoever has taken a dead rank's port learns no other's.
PeerAccess::PeerAccess(absl::string_view key, uint32_t rank, bool uses_tls)
    : secret(kSecretBytes, '\0'), uses_tls(uses_tls) {
  const std::string text = absl::StrCat(key, "/", rank);
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(secret.data()));
}

absl::StatusOr<absl::Duration> FetchFromPeer(const Address& address, const PeerAccess& access,
                                             const BlockRange& range, absl::Span<char> out) {
  SK_ASSIGN_OR_RETURN(OwnedDescriptor socket, ConnectPatiently(address));
  PeerConnection connection(std::move(socket));
  connection.Allow(kLongestSilence);
  if (access.uses_tls)
    SK_RETURN_IF_ERROR(connection.Secure(PeerConnection::Role::kClient, access.secret));
  std::string request = access.secret;
  for (const uint64_t number : {range.file, range.first, range.count})
    AppendLittle(request, number);
  SK_RETURN_IF_ERROR(connection.Send(request));
  char answer = kBusy;
  for (const absl::Time deadline = absl::Now() + kLongestBusy;
       answer == kBusy && absl::Now() < deadline;) {
    connection.Allow(kLongestSilence);
    SK_RETURN_IF_ERROR(connection.Receive({&answer, 1}));
  }
  if (answer == kRefused) return absl::NotFoundError("the peer cannot give the range");
  if (answer != kData) return absl::UnavailableError("the peer has sent no data");
  const absl::Time began_at = absl::Now();
  connection.Allow(kLongestTransfer);
  SK_RETURN_IF_ERROR(connection.Receive(out));
  return absl::Now() - began_at;
}

absl::StatusOr<std::unique_ptr<PeerServer>> PeerServer::Start(Address address, PeerAccess access,
                                                              Serve serve) {
  SK_ASSIGN_OR_RETURN(OwnedDescriptor listener, BindTo(address));
  if (listen(listener.fd(), SOMAXCONN) != 0) return absl::UnavailableError("the port is taken");
  return std::unique_ptr<PeerServer>(
      new PeerServer(std::move(listener), std::move(access), std::move(serve)));
}

PeerServer::PeerServer(OwnedDescriptor listener, PeerAccess access, Serve serve)
    : listener_(std::move(listener)),
      access_(std::move(access)),
      serve_(std::move(serve)),
      acceptor_([this] { AcceptAll(); }) {}

PeerServer::~PeerServer() {
  is_stopping_ = true;
  // This wakes the acceptor, and closes the port even if a forked child holds a copy of it.
  shutdown(listener_.fd(), SHUT_RDWR);
  acceptor_.join();
}

absl::Status PeerServer::CheckRunning() const {
  return is_stopping_ ? absl::CancelledError("the load has ended") : absl::OkStatus();
}

void PeerServer::AcceptAll() {
  std::list<std::future<absl::Status>> answers;
  while (!is_stopping_) {
    answers.remove_if([](const auto& answer) {
      return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (!listener_.Await(POLLIN, kStopPollInterval) || is_stopping_) continue;
    OwnedDescriptor socket(answers.size() < kMostConnections
                               ? accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC)
                               : -1);
    if (!socket.is_open()) {
      absl::SleepFor(absl::Milliseconds(1));
      continue;
    }
    // If no thread can start, the connection closes, and its reader turns to storage.
    Guarded([&] {
      answers.push_back(
          std::async(std::launch::async, &PeerServer::Answer, this, std::move(socket)));
      return absl::OkStatus();
    }).IgnoreError();
  }
}

absl::Status PeerServer::Answer(OwnedDescriptor socket) const {
  const StopScope scope([this] { return CheckRunning(); });
  PeerConnection connection(std::move(socket));
  connection.Allow(kLongestSilence);
  if (access_.uses_tls)
    SK_RETURN_IF_ERROR(connection.Secure(PeerConnection::Role::kServer, access_.secret));
  std::array<char, kRequestBytes> request{};
  SK_RETURN_IF_ERROR(connection.Receive(absl::MakeSpan(request)));
  if (CRYPTO_memcmp(request.data(), access_.secret.data(), kSecretBytes) != 0) {
    return absl::UnauthenticatedError("the secret is wrong");
  }
  const auto number = [&](size_t i) {
    return ReadLittle<uint64_t>(&request[kSecretBytes + i * sizeof(uint64_t)]);
  };
  std::future<absl::StatusOr<HeldBytes>> reading = std::async(std::launch::async, [&] {
    const StopScope own_scope([this] { return CheckRunning(); });
    return serve_({number(0), number(1), number(2)});
  });
  while (reading.wait_for(absl::ToChronoMilliseconds(kBusyInterval)) != std::future_status::ready) {
    connection.Allow(kLongestSilence);
    SK_RETURN_IF_ERROR(connection.Send({&kBusy, 1}));
  }
  const absl::StatusOr<HeldBytes> held = reading.get();
  connection.Allow(kLongestTransfer);
  SK_RETURN_IF_ERROR(connection.Send({held.ok() ? &kData : &kRefused, 1}));
  SK_RETURN_IF_ERROR(held.status());
  if (held->file < 0 || access_.uses_tls) return connection.Send(held->bytes);
  return connection.SendFromFile(held->file, held->file_offset, held->bytes.size());
}

}  // namespace shardkeep
