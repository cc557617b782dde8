#include "client/peer/connection.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <csignal>
#include <cstring>

#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"

namespace shardkeep {
namespace {

constexpr size_t kMostAtOnce = 1 << 20;

SSL_CTX* NewTlsContext() {
  SSL_CTX* context = SSL_CTX_new(TLS_method());
  SK_CHECK(context != nullptr);
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_read_ahead(context, 1);
  return context;
}

unsigned CopySecret(SSL* tls, unsigned char* out, unsigned room) {
  return static_cast<const std::string*>(SSL_get_app_data(tls))
      ->copy(reinterpret_cast<char*>(out), room);
}

}  // namespace

PeerConnection::PeerConnection(OwnedDescriptor socket) : socket_(std::move(socket)) {
  const int on = 1;
  setsockopt(socket_.fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

PeerConnection::~PeerConnection() {
  SSL_free(tls_);
  // A forked child may hold a copy of the descriptor.
  shutdown(socket_.fd(), SHUT_RDWR);
}

void PeerConnection::Allow(absl::Duration time) { deadline_ = absl::Now() + time; }

bool PeerConnection::AwaitAfterError(int16_t events) {
  if (errno != EAGAIN && errno != EINTR)
    error_.Update(absl::UnavailableError("the connection has failed"));
  while (error_.ok()) {
    error_ = absl::Now() < deadline_ ? CheckNotStopped()
                                     : absl::DeadlineExceededError("the peer is too slow");
    if (error_.ok() && socket_.Await(events, kStopPollInterval)) return true;
  }
  return false;
}

int PeerConnection::SendSome(const char* data, int size) {
  do {
    const ssize_t sent = send(socket_.fd(), data, size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) return static_cast<int>(sent);
  } while (AwaitAfterError(POLLOUT));
  return -1;
}

int PeerConnection::ReceiveSome(char* data, int size) {
  do {
    const ssize_t received = recv(socket_.fd(), data, size, MSG_DONTWAIT);
    if (received > 0) return static_cast<int>(received);
    if (received == 0) errno = ECONNRESET;
  } while (AwaitAfterError(POLLIN));
  return -1;
}

absl::Status PeerConnection::Failure() const {
  ERR_clear_error();
  return error_.ok() ? absl::UnavailableError("TLS has failed") : error_;
}

absl::Status PeerConnection::Secure(Role role, const std::string& secret) {
  static SSL_CTX* const context = NewTlsContext();
  // OpenSSL's own socket layer has no time limit, and can raise SIGPIPE.
  static BIO_METHOD* const socket_layer = [] {
    BIO_METHOD* layer = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "peer");
    BIO_meth_set_write(layer, [](BIO* bio, const char* data, int size) {
      return static_cast<PeerConnection*>(BIO_get_data(bio))->SendSome(data, size);
    });
    BIO_meth_set_read(layer, [](BIO* bio, char* data, int size) {
      return static_cast<PeerConnection*>(BIO_get_data(bio))->ReceiveSome(data, size);
    });
    BIO_meth_set_ctrl(layer, [](BIO*, int command, int64_t, void*) -> int64_t {
      return command == BIO_CTRL_FLUSH ? 1 : 0;
    });
    return layer;
  }();
  secret_ = secret;
  tls_ = SSL_new(context);
  BIO* bio = tls_ != nullptr ? BIO_new(socket_layer) : nullptr;
  if (bio == nullptr) return Failure();
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(tls_, bio, bio);
  SSL_set_app_data(tls_, &secret_);
  if (role == Role::kServer) {
    SSL_set_psk_server_callback(tls_, [](SSL* tls, const char*, unsigned char* out, unsigned room) {
      return CopySecret(tls, out, room);
    });
    return SSL_accept(tls_) == 1 ? absl::OkStatus() : Failure();
  }
  SSL_set_psk_client_callback(tls_, [](SSL* tls, const char*, char* name, unsigned name_room,
                                       unsigned char* out, unsigned room) {
    std::strncpy(name, "shardkeep", name_room);
    return CopySecret(tls, out, room);
  });
  // No authority is trusted, so a server that offers a certificate instead of the secret fails.
  SSL_set_verify(tls_, SSL_VERIFY_PEER, nullptr);
  return SSL_connect(tls_) == 1 ? absl::OkStatus() : Failure();
}

absl::Status PeerConnection::Send(absl::string_view bytes) {
  while (!bytes.empty()) {
    const auto size = static_cast<int>(std::min(bytes.size(), kMostAtOnce));
    const int sent =
        tls_ != nullptr ? SSL_write(tls_, bytes.data(), size) : SendSome(bytes.data(), size);
    if (sent <= 0) return Failure();
    bytes.remove_prefix(sent);
  }
  return absl::OkStatus();
}

absl::Status PeerConnection::SendFromFile(int file, uint64_t offset, uint64_t size) {
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
  fcntl(socket_.fd(), F_SETFL, O_NONBLOCK);
  for (auto at = static_cast<off_t>(offset); static_cast<uint64_t>(at) < offset + size;) {
    const ssize_t sent = sendfile(socket_.fd(), file, &at, offset + size - at);
    if (sent == 0) return absl::UnavailableError("the file has been truncated");
    if (sent < 0 && !AwaitAfterError(POLLOUT)) return Failure();
  }
  return absl::OkStatus();
}

absl::Status PeerConnection::Receive(absl::Span<char> out) {
  while (!out.empty()) {
    const auto size = static_cast<int>(std::min(out.size(), kMostAtOnce));
    const int received =
        tls_ != nullptr ? SSL_read(tls_, out.data(), size) : ReceiveSome(out.data(), size);
    if (received <= 0) return Failure();
    out.remove_prefix(received);
  }
  return absl::OkStatus();
}

}  // namespace shardkeep
