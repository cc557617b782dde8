// Uses gRPC's completion queues, which cost less than its callback API when thousands of
// calls wait at once.
#include "server/rpc/rpc_server.h"

#include <grpc/support/log.h>
#include <grpcpp/alarm.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "common/base/limits.h"
#include "common/base/pem.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/parsed_size.h"
#include "server/base/log.h"
#include "server/rendezvous/coordinator.h"
#include "server/rendezvous/schedule.h"
#include "server/rpc/grpc_glue.h"
#include "server/rpc/health_service.h"
#include "server/rpc/operator_service.h"
#include "shardkeep/v1/coordinator.grpc.pb.h"

namespace shardkeep {
namespace {

// How many incoming calls are awaited at once for each method on each completion queue.
constexpr int kCallsAwaited = 128;
// A request of up to this size is parsed without estimating its memory first, because it cannot
// come near the limit.
constexpr size_t kUnweighedBytes = 1 << 10;
constexpr absl::Duration kFlushPatience = absl::Seconds(3);

// The methods take raw bytes, so that a request is not parsed before its caller is authenticated. A
// parsed message can be many times the size of its encoding.
using RankService = v1::Coordinator::WithRawMethod_Step<
    v1::Coordinator::WithRawMethod_Heartbeat<v1::Coordinator::WithRawMethod_Pace<
        v1::Coordinator::WithRawMethod_Locate<v1::Coordinator::Service>>>>;

class Tag {
 public:
  virtual ~Tag() = default;
  // Handles the tag's next event from the completion queue. A call deletes itself after its last
  // event.
  virtual void Proceed(bool ok) = 0;
};

// A completion queue, which one thread serves.
class Endpoint : public Tag {
 public:
  Endpoint(RankService& service, RpcServer::Backends backends,
           std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : service(service), backends(backends), queue(std::move(queue)) {}

  // Runs `work` on the queue's thread. A reply that is sent from another thread has to wake the
  // queue's thread for its last event, which costs as much as sending the reply.
  void Post(std::function<void()> work) {
    if (served == this) return work();
    const absl::MutexLock lock(&mu_);
    if (posted_.empty()) alarm_.Set(queue.get(), gpr_time_0(GPR_CLOCK_MONOTONIC), this);
    posted_.push_back(std::move(work));
  }

  // Hold and Release count the queue's users. No call may be awaited or answered on a queue that
  // has been shut down, so the last user shuts the queue down.
  void Hold() { ++users_; }
  void Release() {
    if (--users_ == 0) queue->Shutdown();
  }

  // Handles the queue's events until the queue is shut down.
  void Serve() {
    served = this;
    void* tag = nullptr;
    for (bool ok = false; queue->Next(&tag, &ok);) static_cast<Tag*>(tag)->Proceed(ok);
  }

  void Proceed(bool /*ok*/) override {
    std::vector<std::function<void()>> posted;
    {
      const absl::MutexLock lock(&mu_);
      posted.swap(posted_);
    }
    for (const std::function<void()>& work : posted) work();
  }

  RankService& service;
  const RpcServer::Backends backends;
  const std::unique_ptr<grpc::ServerCompletionQueue> queue;
  // The number of calls that have arrived and whose replies have not been sent yet.
  std::atomic<int> open_calls = 0;

 private:
  static inline thread_local const Endpoint* served = nullptr;
  // The queue's users: one for the server, and one for each call that is awaited or open.
  std::atomic<int> users_ = 1;
  grpc::Alarm alarm_;
  absl::Mutex mu_;
  std::vector<std::function<void()>> posted_ ABSL_GUARDED_BY(mu_);
};

// Parses `bytes` into `request`. It also frees `bytes`, which a waiting call would otherwise keep.
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& request) {
  grpc::Slice slice;
  const bool read = bytes.TrySingleSlice(&slice).ok() || bytes.DumpToSingleSlice(&slice).ok();
  bytes.Clear();
  const absl::string_view encoded(reinterpret_cast<const char*>(slice.begin()), slice.size());
  if (encoded.size() > kUnweighedBytes) {
    SK_RETURN_IF_ERROR(CheckLimit(ParsedBytes(encoded, *request.GetDescriptor()),
                                  kMaxParsedRequestBytes, "bytes of memory for the request"));
  }
  if (read && request.ParseFromArray(encoded.data(), static_cast<int>(encoded.size()))) {
    return absl::OkStatus();
  }
  return Invalid("the request is malformed");
}

struct StepMethod {
  using Request = v1::StepRequest;
  static constexpr auto kAwait = &RankService::RequestStep;
  static void Handle(const RpcServer::Backends& backends, Request&& request, auto& call) {
    backends.coordinator.Step(std::move(request),
                              [&call](const v1::StepReply& reply) { call.Answer(reply); });
  }
};

struct HeartbeatMethod {
  using Request = v1::HeartbeatRequest;
  static constexpr auto kAwait = &RankService::RequestHeartbeat;
  static void Handle(const RpcServer::Backends& backends, const Request& request, auto& call) {
    call.Answer(backends.coordinator.Heartbeat(request));
  }
};

struct PaceMethod {
  using Request = v1::PaceRequest;
  static constexpr auto kAwait = &RankService::RequestPace;
  static void Handle(const RpcServer::Backends& backends, const Request& request, auto& call) {
    const absl::StatusOr<v1::PaceReply> reply = backends.schedule.Pace(request);
    reply.ok() ? call.Answer(*reply) : call.Refuse(reply.status());
  }
};

struct LocateMethod {
  using Request = v1::LocateRequest;
  static constexpr auto kAwait = &RankService::RequestLocate;
  static void Handle(const RpcServer::Backends& backends, const Request& request, auto& call) {
    const absl::StatusOr<v1::LocateReply> reply = backends.operations.Locate(request);
    reply.ok() ? call.Answer(*reply) : call.Refuse(reply.status());
  }
};

template <typename Method>
class UnaryCall : public Tag {
 public:
  static void Await(Endpoint& endpoint) {
    auto* call = new UnaryCall(endpoint);
    (endpoint.service.*Method::kAwait)(&call->context_, &call->request_, &call->writer_,
                                       endpoint.queue.get(), endpoint.queue.get(), call);
  }

  void Proceed(bool ok) override {
    if (!ok || started_) {
      if (started_) --endpoint_.open_calls;
      delete this;
      return;
    }
    started_ = true;
    ++endpoint_.open_calls;
    Await(endpoint_);
    const absl::Status admitted = Admit(endpoint_.backends.access, context_, Right::kWrite);
    if (!admitted.ok()) return Refuse(admitted);
    typename Method::Request request;
    if (const absl::Status parsed = Parse(request_, request); !parsed.ok()) return Refuse(parsed);
    Method::Handle(endpoint_.backends, std::move(request), *this);
  }

  // Every call ends with exactly one of Answer and Refuse.
  template <typename Reply>
  void Answer(const Reply& reply) {
    bool owned = false;
    const grpc::Status status = grpc::SerializationTraits<Reply>::Serialize(reply, &reply_, &owned);
    if (!status.ok()) return writer_.FinishWithError(status, this);
    endpoint_.Post([this] { writer_.Finish(reply_, grpc::Status::OK, this); });
  }
  void Refuse(const absl::Status& status) { writer_.FinishWithError(ToGrpc(status), this); }

 private:
  explicit UnaryCall(Endpoint& endpoint) : endpoint_(endpoint) { endpoint_.Hold(); }
  ~UnaryCall() override { endpoint_.Release(); }

  Endpoint& endpoint_;
  grpc::ServerContext context_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer reply_;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer_{&context_};
  bool started_ = false;
};

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsOf(
    const AccessOptions& options) {
  if (options.tls_cert_file.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  SK_ASSIGN_OR_RETURN(const TlsIdentity identity,
                      ReadIdentity(options.tls_cert_file, options.tls_key_file));
  tls.pem_key_cert_pairs.push_back({identity.key, identity.chain});
  if (!options.tls_client_ca_file.empty()) {
    SK_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadAuthorities(options.tls_client_ca_file));
    tls.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(tls);
}

class GrpcServer : public RpcServer {
 public:
  bool Start(const std::string& address, std::shared_ptr<grpc::ServerCredentials> credentials,
             Backends backends) {
    static std::once_flag once;
    std::call_once(once, [] {
      gpr_set_log_function([](gpr_log_func_args* line) { LogWarning("grpc", line->message); });
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    });
    operator_service_ = MakeOperatorService(backends.operations, backends.access, stopping_);
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, std::move(credentials), &port_);
    builder.RegisterService(&service_);
    builder.RegisterService(operator_service_.get());
    builder.RegisterService(health_service_.get());
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    // With SO_REUSEPORT, a second coordinator would silently share the port and get some of the
    // ranks.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // Permit frequent pings, which ranks send while their calls wait.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    // Use keepalive pings to drop the connections of hosts that have vanished.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 600'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // Turn off the automatic sizing of flow-control windows, which costs a ping and a timer on each
    // connection for nearly every call.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    for (unsigned i = std::clamp(std::thread::hardware_concurrency() / 2, 1U, 8U); i > 0; --i) {
      endpoints_.emplace_back(new Endpoint(service_, backends, builder.AddCompletionQueue()));
    }
    server_ = builder.BuildAndStart();
    for (const std::unique_ptr<Endpoint>& endpoint : endpoints_) {
      for (int i = 0; server_ && i < kCallsAwaited; ++i) {
        UnaryCall<StepMethod>::Await(*endpoint);
        UnaryCall<HeartbeatMethod>::Await(*endpoint);
        UnaryCall<PaceMethod>::Await(*endpoint);
        UnaryCall<LocateMethod>::Await(*endpoint);
      }
      threads_.emplace_back(&Endpoint::Serve, endpoint.get());
    }
    return server_ != nullptr;
  }

  ~GrpcServer() override {
    stopping_.Notify();
    // The outcome of the last save may still be on its way to thousands of ranks.
    const absl::Time deadline = absl::Now() + kFlushPatience;
    for (const std::unique_ptr<Endpoint>& endpoint : endpoints_) {
      while (endpoint->open_calls > 0 && absl::Now() < deadline)
        absl::SleepFor(absl::Milliseconds(1));
    }
    if (server_)
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
    for (const std::unique_ptr<Endpoint>& endpoint : endpoints_) endpoint->Release();
    for (std::thread& thread : threads_) thread.join();
  }

  int port() const override { return port_; }
  void TurnUnhealthy() override { healthy_ = false; }

 private:
  absl::Notification stopping_;
  std::atomic<bool> healthy_ = true;
  const std::unique_ptr<grpc::Service> health_service_ = MakeHealthService(healthy_, stopping_);
  RankService service_;
  std::unique_ptr<grpc::Service> operator_service_;
  std::vector<std::unique_ptr<Endpoint>> endpoints_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> threads_;
  int port_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const std::string& address,
                                                            Backends backends) {
  SK_ASSIGN_OR_RETURN(auto credentials, CredentialsOf(backends.access.options()));
  auto server = std::make_unique<GrpcServer>();
  if (!server->Start(address, std::move(credentials), backends)) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", Printable(address),
                                               ": the port is taken, or the host is another's"));
  }
  return server;
}

}  // namespace shardkeep
