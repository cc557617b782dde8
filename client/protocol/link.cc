#include "client/protocol/link.h"

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <cstdlib>
#include <iostream>

#include "absl/time/clock.h"
#include "common/base/pem.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/token.h"
#include "shardkeep/v1/coordinator.grpc.pb.h"

namespace shardkeep {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(50);
constexpr int kPollsBeforeNotice = 100;

// gRPC's own resolver reads /etc/hosts and asks DNS, so it misses the names that other programs get
// through NSS from Slurm, LDAP or NIS. Only this environment variable selects the system's
// resolver. It is set when the library is loaded, because setenv is not safe while other threads
// read the environment.
[[maybe_unused]] const int kUsesSystemResolver = setenv("GRPC_DNS_RESOLVER", "native", 0);

absl::Status ToStatus(const grpc::Status& status) {
  const std::string message =
      "the call to the coordinator failed: " + Printable(status.error_message());
  switch (status.error_code()) {
    // A call gets one of these codes when the server dies or stops during the call.
    case grpc::StatusCode::UNAVAILABLE:
    case grpc::StatusCode::CANCELLED:
    case grpc::StatusCode::UNKNOWN:
    case grpc::StatusCode::INTERNAL:
      return absl::UnavailableError(message);
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), message};
  }
}

class GrpcLink : public Link {
 public:
  // `notice` is printed once for each long wait for the connection.
  GrpcLink(const std::shared_ptr<grpc::Channel>& channel, std::string token, std::string notice)
      : channel_(channel), stub_(channel), token_(std::move(token)), notice_(std::move(notice)) {}

  // Call this after each kPollInterval spent waiting. `polls` counts the consecutive intervals
  // without a connection, and the notice is printed when it reaches kPollsBeforeNotice.
  void RecordWait(int& polls) {
    if (channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY) {
      polls = 0;
    } else if (++polls == kPollsBeforeNotice && !noticed_.exchange(true)) {
      std::cerr << notice_;
    }
  }

  absl::StatusOr<v1::StepReply> Step(const v1::StepRequest& request,
                                     absl::FunctionRef<bool()> give_up) override {
    return Call<v1::StepReply>(&v1::Coordinator::Stub::AsyncStep, request, give_up);
  }

  absl::StatusOr<v1::HeartbeatReply> Heartbeat(const v1::HeartbeatRequest& request,
                                               absl::FunctionRef<bool()> give_up) override {
    return Call<v1::HeartbeatReply>(&v1::Coordinator::Stub::AsyncHeartbeat, request, give_up);
  }

  absl::StatusOr<v1::PaceReply> Pace(const v1::PaceRequest& request,
                                     absl::FunctionRef<bool()> give_up) override {
    return Call<v1::PaceReply>(&v1::Coordinator::Stub::AsyncPace, request, give_up);
  }

  absl::StatusOr<v1::LocateReply> Locate(const v1::LocateRequest& request,
                                         absl::FunctionRef<bool()> give_up) override {
    return Call<v1::LocateReply>(&v1::Coordinator::Stub::AsyncLocate, request, give_up);
  }

 private:
  template <typename Reply, typename Method, typename Request>
  absl::StatusOr<Reply> Call(Method method, const Request& request,
                             absl::FunctionRef<bool()> give_up) {
    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    context.set_wait_for_ready(true);
    if (!token_.empty()) context.AddMetadata(kTokenHeader, TokenHeaderValue(token_));
    Reply reply;
    grpc::Status status;
    const auto call = (stub_.*method)(&context, request, &queue);
    call->Finish(&reply, &status, this);
    void* tag = nullptr;
    bool ok = false;
    int polls = 0;
    while (queue.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + kPollInterval) ==
           grpc::CompletionQueue::TIMEOUT) {
      RecordWait(polls);
      if (give_up()) context.TryCancel();
    }
    if (!status.ok()) return ToStatus(status);
    noticed_ = false;
    return reply;
  }

  const std::shared_ptr<grpc::Channel> channel_;
  v1::Coordinator::Stub stub_;
  const std::string token_;
  const std::string notice_;
  std::atomic<bool> noticed_ = false;
};

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsFor(const TlsOptions& tls) {
  if (tls.cert_file.empty() != tls.key_file.empty()) {
    return Invalid("SHARDKEEP_TLS_CERT and SHARDKEEP_TLS_KEY go together");
  }
  if (tls.ca_file.empty()) {
    if (tls.cert_file.empty() && tls.server_name.empty()) return grpc::InsecureChannelCredentials();
    return Invalid("TLS needs SHARDKEEP_TLS_CA, by which to check the coordinator");
  }
  grpc::SslCredentialsOptions pems;
  SK_ASSIGN_OR_RETURN(pems.pem_root_certs, ReadAuthorities(tls.ca_file));
  if (!tls.cert_file.empty()) {
    SK_ASSIGN_OR_RETURN(const TlsIdentity identity, ReadIdentity(tls.cert_file, tls.key_file));
    pems.pem_cert_chain = identity.chain;
    pems.pem_private_key = identity.key;
  }
  return grpc::SslCredentials(pems);
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> MakeChannel(const std::string& address,
                                                           const TlsOptions& tls) {
  SK_ASSIGN_OR_RETURN(const auto credentials, CredentialsFor(tls));
  grpc::ChannelArguments arguments;
  if (!tls.server_name.empty()) arguments.SetSslTargetNameOverride(tls.server_name);
  arguments.SetMaxReceiveMessageSize(-1);
  // Ignore http_proxy, which on a cluster would capture even loopback connections.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // By default gRPC backs off for up to two minutes, which is longer than a coordinator's restart
  // takes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  // Keepalive pings detect a connection that has died without being closed while a call waits on
  // it.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Connecting is the slow part of a large job, so the connection is kept between saves.
  arguments.SetInt(GRPC_ARG_CLIENT_IDLE_TIMEOUT_MS, INT_MAX);
  // ExchangeRunner does its own retries, and no service config comes from DNS.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // With BDP probes on, each reply would be followed by a ping, which the coordinator would have to
  // answer for every rank.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  return grpc::CreateCustomChannel("dns:///" + address, credentials, arguments);
}

std::string ConnectionAdvice(const TlsOptions& tls) {
  if (tls.ca_file.empty()) return "is shardkeepd running? If it has TLS, set SHARDKEEP_TLS_CA";
  return absl::StrCat("is shardkeepd running with TLS, and with a certificate for that host from ",
                      Printable(tls.ca_file), "? ",
                      tls.cert_file.empty() ? "If it asks for one, set SHARDKEEP_TLS_CERT"
                                            : "Does it trust SHARDKEEP_TLS_CERT?");
}

absl::StatusOr<std::unique_ptr<Link>> ConnectLink(const std::string& address,
                                                  const ClientOptions& options,
                                                  Interruption interruption) {
  SK_ASSIGN_OR_RETURN(const auto channel, MakeChannel(address, options.tls));
  const std::string notice = absl::StrCat("shardkeep: waiting for the coordinator at ", address,
                                          "; ", ConnectionAdvice(options.tls), "\n");
  auto link = std::make_unique<GrpcLink>(channel, options.token, options.rank == 0 ? notice : "");
  const absl::Time deadline = absl::Now() + options.connect_timeout;
  int polls = 0;
  while (!channel->WaitForConnected(std::chrono::system_clock::now() + kPollInterval)) {
    link->RecordWait(polls);
    if (interruption.Fired()) return Interruption::Error();
    if (absl::Now() < deadline) continue;
    return absl::UnavailableError(absl::StrCat("no coordinator answered at ", address, " within ",
                                               absl::FormatDuration(options.connect_timeout), "; ",
                                               ConnectionAdvice(options.tls)));
  }
  return link;
}

}  // namespace shardkeep
