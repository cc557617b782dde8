// Uses gRPC's completion queues, which cost less than its callback API when thousands of
// calls wait at once.
#include "server/rpc/rpc_server.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <thread>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/base/token.h"
#include "server/rendezvous/coordinator.h"
#include "shardkeep/v1/coordinator.grpc.pb.h"

namespace shardkeep {
namespace {

// For each method, on each queue.
constexpr int kCallsAwaited = 128;

struct Endpoint {
  v1::Coordinator::AsyncService& service;
  Coordinator& coordinator;
  // Empty if no token is needed.
  const std::string authorization;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  // No call may be awaited on a queue that has been shut down.
  absl::Mutex mu;
  bool closed ABSL_GUARDED_BY(mu) = false;
};

bool Admits(const Endpoint& endpoint, const grpc::ServerContext& context) {
  if (endpoint.authorization.empty()) return true;
  const auto header = context.client_metadata().find(kTokenHeader);
  return header != context.client_metadata().end() &&
         SecretsEqual({header->second.data(), header->second.size()}, endpoint.authorization);
}

class Call {
 public:
  virtual ~Call() = default;
  // Takes the call's next event. A call deletes itself after its last.
  virtual void Proceed(bool ok) = 0;
};

struct StepMethod {
  using Request = v1::StepRequest;
  using Reply = v1::StepReply;
  static constexpr auto kAwait = &v1::Coordinator::AsyncService::RequestStep;
  static void Handle(Coordinator& coordinator, Request request, Responder respond) {
    coordinator.Step(std::move(request), std::move(respond));
  }
};

struct HeartbeatMethod {
  using Request = v1::HeartbeatRequest;
  using Reply = v1::HeartbeatReply;
  static constexpr auto kAwait = &v1::Coordinator::AsyncService::RequestHeartbeat;
  static void Handle(Coordinator& coordinator, const Request& request, const auto& respond) {
    respond(coordinator.Heartbeat(request));
  }
};

template <typename Method>
class UnaryCall : public Call {
 public:
  static void Await(Endpoint& endpoint) {
    const absl::MutexLock lock(&endpoint.mu);
    if (endpoint.closed) return;
    auto* call = new UnaryCall(endpoint);
    (endpoint.service.*Method::kAwait)(&call->context_, &call->request_, &call->writer_,
                                       endpoint.queue.get(), endpoint.queue.get(), call);
  }

  void Proceed(bool ok) override {
    if (!ok || std::exchange(started_, true)) {
      delete this;
      return;
    }
    Await(endpoint_);
    if (!Admits(endpoint_, context_)) {
      writer_.FinishWithError(
          {grpc::UNAUTHENTICATED, "the token is missing or wrong (SHARDKEEP_TOKEN_FILE)"}, this);
      return;
    }
    Method::Handle(endpoint_.coordinator, std::move(request_),
                   [this](const typename Method::Reply& reply) {
                     writer_.Finish(reply, grpc::Status::OK, this);
                   });
  }

 private:
  explicit UnaryCall(Endpoint& endpoint) : endpoint_(endpoint) {}

  Endpoint& endpoint_;
  grpc::ServerContext context_;
  typename Method::Request request_;
  grpc::ServerAsyncResponseWriter<typename Method::Reply> writer_{&context_};
  bool started_ = false;
};

class GrpcServer : public RpcServer {
 public:
  bool Start(const std::string& address, const std::string& token, Coordinator& coordinator) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port_);
    builder.RegisterService(&service_);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    // Else a second coordinator would share the port in silence, and get some of the ranks.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // Ranks ping while their calls wait.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    // Drops the connections of hosts that vanished.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 600'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    for (unsigned i = std::clamp(std::thread::hardware_concurrency() / 2, 1U, 8U); i > 0; --i) {
      endpoints_.emplace_back(new Endpoint{service_, coordinator,
                                           token.empty() ? "" : TokenHeaderValue(token),
                                           builder.AddCompletionQueue()});
    }
    server_ = builder.BuildAndStart();
    for (const std::unique_ptr<Endpoint>& endpoint : endpoints_) {
      for (int i = 0; server_ && i < kCallsAwaited; ++i) {
        UnaryCall<StepMethod>::Await(*endpoint);
        UnaryCall<HeartbeatMethod>::Await(*endpoint);
      }
      threads_.emplace_back([queue = endpoint->queue.get()] {
        void* call = nullptr;
        for (bool ok = false; queue->Next(&call, &ok);) static_cast<Call*>(call)->Proceed(ok);
      });
    }
    return server_ != nullptr;
  }

  ~GrpcServer() override {
    if (server_)
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
    for (const std::unique_ptr<Endpoint>& endpoint : endpoints_) {
      const absl::MutexLock lock(&endpoint->mu);
      endpoint->closed = true;
      endpoint->queue->Shutdown();
    }
    for (std::thread& thread : threads_) thread.join();
  }

  int port() const override { return port_; }

 private:
  v1::Coordinator::AsyncService service_;
  std::vector<std::unique_ptr<Endpoint>> endpoints_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> threads_;
  int port_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const std::string& address,
                                                            const std::string& token,
                                                            Coordinator& coordinator) {
  auto server = std::make_unique<GrpcServer>();
  if (!server->Start(address, token, coordinator)) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", Printable(address),
                                               ": the port is taken, or the host is another's"));
  }
  return server;
}

}  // namespace shardkeep
