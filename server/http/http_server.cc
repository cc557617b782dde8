#include "server/http/http_server.h"

#include <httplib.h>

#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "server/access.h"
#include "server/http/page_files.h"
#include "server/status/operations.h"

namespace shardkeep {
namespace {

using httplib::Request;
using httplib::Response;

// Each open connection occupies a thread.
constexpr int kHttpThreads = 2 * Operations::kMaxStorageCalls + 16;
constexpr const char* kPlainText = "text/plain; charset=utf-8";

int HttpCode(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kUnimplemented:
      return 405;
    case absl::StatusCode::kResourceExhausted:
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

void Refuse(const absl::Status& status, Response& response) {
  response.status = HttpCode(status);
  response.set_content(Printable(status.message()) + "\n", kPlainText);
  if (!absl::IsUnauthenticated(status)) return;
  response.set_header("WWW-Authenticate", R"(Basic realm="Shardkeep: the password is a token")");
}

template <typename Reply>
void AnswerJson(const absl::StatusOr<Reply>& reply, Response& response) {
  if (!reply.ok()) return Refuse(reply.status(), response);
  // Naming the charset keeps httplib from compressing the reply. Its Brotli compression takes a
  // second for a long list.
  response.set_content(ToJsonLine(*reply), "application/json; charset=utf-8");
}

// Returns the query parameter `name` as a number, or 0 if it is absent. Guard has already checked
// that it is a number.
uint64_t NumberIn(const Request& request, const std::string& name) {
  uint64_t number = 0;
  return absl::SimpleAtoi(request.get_param_value(name), &number) ? number : 0;
}

template <typename Message>
Message Paged(const Request& request) {
  Message message;
  message.mutable_page()->set_size(std::min<uint64_t>(NumberIn(request, "page_size"), UINT32_MAX));
  message.mutable_page()->set_token(request.get_param_value("page_token"));
  return message;
}

template <typename Message>
Message Filtered(const Request& request) {
  auto message = Paged<Message>(request);
  message.mutable_filter()->set_job(request.get_param_value("job"));
  message.mutable_filter()->set_run(request.get_param_value("run"));
  return message;
}

// Returns true if the Host header names this machine. This check prevents DNS rebinding, in which a
// web site reads the page by pointing a name of its own at 127.0.0.1.
bool NamesLoopback(const std::string& host_header, const std::string& listening) {
  const absl::StatusOr<Address> with_port = ParseAddress(host_header);
  const std::string host = with_port.ok() ? with_port->host : host_header;
  return host.empty() || host == listening || absl::EqualsIgnoreCase(host, "localhost") ||
         host == "127.0.0.1" || host == "::1" || host == "[::1]";
}

std::unique_ptr<httplib::Server> MakeServer(const AccessOptions& options) {
  if (options.tls_cert_file.empty()) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>([&](SSL_CTX& tls) {
    SSL_CTX_set_min_proto_version(&tls, TLS1_2_VERSION);
    if (!options.tls_client_ca_file.empty()) {
      // Verify a client certificate if one is presented, but do not require one here, because
      // health probes have none. Guard requires it for the other routes.
      SSL_CTX_set_verify(&tls, SSL_VERIFY_PEER, nullptr);
      // Without a session id context, a client cannot resume a TLS session.
      const unsigned char context = 1;
      SSL_CTX_set_session_id_context(&tls, &context, 1);
      if (SSL_CTX_load_verify_locations(&tls, options.tls_client_ca_file.c_str(), nullptr) != 1) {
        return false;
      }
    }
    return SSL_CTX_use_certificate_chain_file(&tls, options.tls_cert_file.c_str()) == 1 &&
           SSL_CTX_use_PrivateKey_file(&tls, options.tls_key_file.c_str(), SSL_FILETYPE_PEM) == 1;
  });
}

class PageServer : public HttpServer {
 public:
  PageServer(std::string host, Operations& operations, Access& access)
      : host_(std::move(host)),
        operations_(operations),
        access_(access),
        server_(MakeServer(access.options())) {}

  bool Start(int port, std::function<std::string()> metrics) {
    server_->new_task_queue = [] { return new httplib::ThreadPool(kHttpThreads); };
    server_->set_keep_alive_timeout(1).set_payload_max_length(0);
    // httplib's default socket options would let a second coordinator share the port.
    server_->set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    server_->set_default_headers(
        {{"Cache-Control", "no-store"},
         {"Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"},
         {"X-Content-Type-Options", "nosniff"}});
    server_->set_pre_routing_handler([this](const Request& request, Response& response) {
      const absl::Status status = Guard(request);
      if (status.ok()) return httplib::Server::HandlerResponse::Unhandled;
      Refuse(status, response);
      return httplib::Server::HandlerResponse::Handled;
    });
    AddProbes(std::move(metrics));
    AddData();
    AddPage();
    port_ = port == 0 ? server_->bind_to_any_port(host_) : port;
    if (port == 0 ? port_ < 0 : !server_->bind_to_port(host_, port)) return false;
    thread_ = std::thread([this] { server_->listen_after_bind(); });
    // Wait until the server runs, because stop() does nothing before that.
    while (!server_->is_running()) absl::SleepFor(absl::Milliseconds(1));
    return true;
  }

  ~PageServer() override {
    server_->stop();
    if (thread_.joinable()) thread_.join();
  }

  int port() const override { return port_; }

 private:
  absl::Status Guard(const Request& request) {
    if (request.method != "GET" && request.method != "HEAD") {
      return absl::UnimplementedError("the page is read-only");
    }
    if (request.path == "/healthz" || request.path == "/readyz") return absl::OkStatus();
    if (access_.needs_loopback() && !NamesLoopback(request.get_header_value("Host"), host_)) {
      return absl::PermissionDeniedError("with no token, the page is served only as localhost");
    }
    if (!access_.options().tls_client_ca_file.empty() &&
        SSL_get0_peer_certificate(request.ssl) == nullptr) {
      return absl::PermissionDeniedError("a client certificate is needed");
    }
    SK_RETURN_IF_ERROR(access_.Check(request.get_header_value("Authorization"), Right::kRead));
    for (const auto& [name, value] : request.params) {
      uint64_t number = 0;
      if (!IsUtf8(value)) return Invalid(name, " is not UTF-8");
      if ((name == "number" || name == "page_size") && !absl::SimpleAtoi(value, &number)) {
        return Invalid(name, " is not a number");
      }
    }
    return absl::OkStatus();
  }

  void AddProbes(std::function<std::string()> metrics) {
    server_->Get("/healthz", [](const Request&, Response& response) {
      response.set_content("ok\n", kPlainText);
    });
    server_->Get("/readyz", [this](const Request&, Response& response) {
      if (operations_.draining()) return Refuse(absl::UnavailableError("draining"), response);
      response.set_content("ok\n", kPlainText);
    });
    server_->Get("/metrics", [metrics = std::move(metrics)](const Request&, Response& response) {
      response.set_content(metrics(), "text/plain; version=0.0.4; charset=utf-8");
    });
  }

  void AddData() {
    server_->Get("/api/status", [this](const Request& request, Response& response) {
      auto message = Filtered<v1::StatusRequest>(request);
      message.set_with_rank_maps(request.has_param("rank_maps"));
      AnswerJson(operations_.GetStatus(message), response);
    });
    server_->Get("/api/ranks", [this](const Request& request, Response& response) {
      auto message = Paged<v1::RanksRequest>(request);
      message.set_job(request.get_param_value("job"));
      message.set_launch(request.get_param_value("launch"));
      message.set_number(NumberIn(request, "number"));
      AnswerJson(operations_.ListRanks(message), response);
    });
    server_->Get("/api/history", [this](const Request& request, Response& response) {
      AnswerJson(operations_.ListHistory(Filtered<v1::HistoryRequest>(request)), response);
    });
    server_->Get("/api/runs", [this](const Request& request, Response& response) {
      AnswerJson(operations_.ListRuns(Paged<v1::RunsRequest>(request)), response);
    });
    server_->Get("/api/checkpoints", [this](const Request& request, Response& response) {
      auto message = Paged<v1::CheckpointsRequest>(request);
      message.set_run(request.get_param_value("run"));
      AnswerJson(operations_.ListCheckpoints(message), response);
    });
  }

  void AddPage() {
    for (const auto& [name, text] : PageFiles()) {
      std::string type =
          absl::EndsWith(name, ".js") ? "javascript" : name.substr(name.rfind('.') + 1);
      server_->Get(name == "index.html" ? "/" : "/" + name,
                   [&text = text, type = "text/" + type + "; charset=utf-8"](
                       const Request&, Response& response) { response.set_content(text, type); });
    }
  }

  const std::string host_;
  Operations& operations_;
  Access& access_;
  const std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const Address& address, Operations& operations, Access& access,
    std::function<std::string()> metrics) {
  auto server = std::make_unique<PageServer>(address.host, operations, access);
  if (server->Start(address.port, std::move(metrics))) return server;
  return absl::UnavailableError(absl::StrCat("cannot listen on ", Printable(address.ToString()),
                                             ": the port is taken, or the host is another's"));
}

}  // namespace shardkeep
