#include "common/store/s3/http_client.h"

#include <aws/common/uri.h>
#include <aws/http/connection.h>
#include <aws/http/connection_manager.h>
#include <aws/http/proxy.h>
#include <aws/http/request_response.h>
#include <aws/io/socket.h>
#include <aws/io/stream.h>
#include <aws/io/tls_channel_handler.h>

#include <atomic>
#include <future>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/notification.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/base/text.h"
#include "common/store/s3/aws_runtime.h"

namespace shardkeep {
namespace {

constexpr uint32_t kConnectTimeoutMs = 3'000;
// S3 closes a connection that has been idle for about 20 seconds.
constexpr uint64_t kIdleConnectionMs = 15'000;
constexpr size_t kMaxConnections = 1024;
constexpr size_t kMaxReplyBytes = 64 << 20;

// One request in flight. The runtime calls back on an event loop's thread, and the sender waits
// until the runtime has let go of the request, so the callbacks can use the sender's memory.
class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : request_(request) {
    static constexpr aws_input_stream_vtable kBodyCalls = {
        .read = ReadBody, .get_status = DescribeBody, .get_length = MeasureBody};
    body_ = {.impl = this, .vtable = &kBodyCalls};
    aws_ref_count_init(&body_.ref_count, this, [](void*) {});
  }

  absl::StatusOr<HttpReply> Run(aws_http_connection* connection) {
    const AwsPointer<aws_http_message, aws_http_message_release> message(ToAwsMessage(request_));
    if (!request_.body.empty()) aws_http_message_set_body_stream(message.get(), &body_);
    const aws_http_make_request_options options = {.self_size = sizeof options,
                                                   .request = message.get(),
                                                   .user_data = this,
                                                   .on_response_headers = OnHeaders,
                                                   .on_response_body = OnBody,
                                                   .on_complete = OnComplete,
                                                   .on_destroy = OnDestroy};
    const std::future<void> destroyed = destroyed_.get_future();
    aws_http_stream* stream = aws_http_connection_make_request(connection, &options);
    if (stream == nullptr) return absl::UnavailableError(aws_error_str(aws_last_error()));
    absl::Status status = Await(stream);
    aws_http_stream_release(stream);
    destroyed.wait();
    // A server may refuse an upload and close the connection before it has read the body.
    if (status.ok() || (absl::IsUnavailable(status) && reply_.status >= 300)) {
      return std::move(reply_);
    }
    return status;
  }

 private:
  absl::Status Await(aws_http_stream* stream) {
    std::future<int> completed = completed_.get_future();
    if (aws_http_stream_activate(stream) != 0) {
      return absl::UnavailableError(aws_error_str(aws_last_error()));
    }
    // Time is counted in polls, so that a process that was frozen does not blame the server.
    absl::Duration elapsed;
    absl::Duration still;
    absl::Status given_up;
    while (given_up.ok() && completed.wait_for(absl::ToChronoNanoseconds(kStopPollInterval)) !=
                                std::future_status::ready) {
      elapsed += kStopPollInterval;
      still = has_moved_.exchange(false) ? absl::ZeroDuration() : still + kStopPollInterval;
      given_up = CheckNotStopped();
      if (still >= request_.stall || elapsed >= request_.limit) {
        given_up.Update(absl::DeadlineExceededError("no reply within " + FormatSeconds(elapsed)));
      }
    }
    if (!given_up.ok()) aws_http_stream_cancel(stream, AWS_ERROR_HTTP_CONNECTION_CLOSED);
    const int error = completed.get();
    if (error == 0) return absl::OkStatus();
    if (overflowed_) return Invalid("the reply is longer than what was asked for");
    return given_up.ok() ? absl::UnavailableError(aws_error_str(error)) : given_up;
  }

  static Transfer& Of(void* data) { return *static_cast<Transfer*>(data); }

  static int ReadBody(aws_input_stream* stream, aws_byte_buf* out) {
    Transfer& self = Of(stream->impl);
    const size_t size = self.request_.body.copy(reinterpret_cast<char*>(out->buffer + out->len),
                                                out->capacity - out->len, self.sent_bytes_);
    out->len += size;
    self.sent_bytes_ += size;
    self.has_moved_ = true;
    return AWS_OP_SUCCESS;
  }

  static int DescribeBody(aws_input_stream* stream, aws_stream_status* status) {
    const Transfer& self = Of(stream->impl);
    *status = {.is_end_of_stream = self.sent_bytes_ == self.request_.body.size(), .is_valid = true};
    return AWS_OP_SUCCESS;
  }

  static int MeasureBody(aws_input_stream* stream, int64_t* length) {
    *length = std::ssize(Of(stream->impl).request_.body);
    return AWS_OP_SUCCESS;
  }

  static int OnHeaders(aws_http_stream* stream, aws_http_header_block block,
                       const aws_http_header* headers, size_t count, void* data) {
    if (block != AWS_HTTP_HEADER_BLOCK_MAIN) return AWS_OP_SUCCESS;
    HttpReply& reply = Of(data).reply_;
    aws_http_stream_get_incoming_response_status(stream, &reply.status);
    for (const aws_http_header& header : absl::MakeSpan(headers, count)) {
      reply.headers[absl::AsciiStrToLower(FromCursor(header.name))] =
          std::string(FromCursor(header.value));
    }
    return AWS_OP_SUCCESS;
  }

  static int OnBody(aws_http_stream* /*stream*/, const aws_byte_cursor* cursor, void* data) {
    Transfer& self = Of(data);
    HttpReply& reply = self.reply_;
    const absl::Span<char> out = self.request_.out;
    const absl::string_view bytes = FromCursor(*cursor);
    const bool is_wanted = !out.empty() && reply.status / 100 == 2;
    self.has_moved_ = true;
    self.overflowed_ = bytes.size() > (is_wanted ? out.size() - reply.out_bytes
                                                 : kMaxReplyBytes - reply.body.size());
    if (self.overflowed_) return aws_raise_error(AWS_ERROR_SHORT_BUFFER);
    if (is_wanted) {
      reply.out_bytes += bytes.copy(out.data() + reply.out_bytes, bytes.size());
    } else {
      absl::StrAppend(&reply.body, bytes);
    }
    return AWS_OP_SUCCESS;
  }

  // The promises are moved out first, because the sender may destroy them as soon as it wakes.
  static void OnComplete(aws_http_stream* /*stream*/, int error, void* data) {
    std::promise<int>(std::move(Of(data).completed_)).set_value(error);
  }
  static void OnDestroy(void* data) {
    std::promise<void>(std::move(Of(data).destroyed_)).set_value();
  }

  const HttpRequest& request_;
  aws_input_stream body_;
  size_t sent_bytes_ = 0;
  HttpReply reply_;
  bool overflowed_ = false;
  std::atomic<bool> has_moved_ = false;
  std::promise<int> completed_;
  std::promise<void> destroyed_;
};

// A request for a connection, which its maker may abandon. The TLS library reports a failed
// handshake only after a random delay of up to half a minute.
struct Connecting {
  static void OnDone(aws_http_connection* connection, int error, void* data) {
    const std::unique_ptr<std::shared_ptr<Connecting>> self(
        static_cast<std::shared_ptr<Connecting>*>(data));
    (*self)->connection = connection;
    (*self)->error = error;
    (*self)->done.Notify();
  }

  ~Connecting() {
    if (connection != nullptr) aws_http_connection_manager_release_connection(pool, connection);
  }

  aws_http_connection_manager* pool = nullptr;
  aws_http_connection* connection = nullptr;
  int error = 0;
  absl::Notification done;
};

absl::StatusOr<std::shared_ptr<Connecting>> Connect(aws_http_connection_manager* pool,
                                                    const HttpRequest& request) {
  auto made = std::make_shared<Connecting>();
  made->pool = pool;
  aws_http_connection_manager_acquire_connection(pool, Connecting::OnDone, new auto(made));
  const char* const tls_advice =
      " (does the server use TLS, and does AWS_CA_BUNDLE name its authority?)";
  for (absl::Duration waited; !made->done.WaitForNotificationWithTimeout(kStopPollInterval);) {
    SK_RETURN_IF_ERROR(CheckNotStopped());
    if ((waited += kStopPollInterval) < request.stall) continue;
    return absl::DeadlineExceededError(absl::StrCat("cannot connect within ", FormatSeconds(waited),
                                                    request.to.uses_tls ? tls_advice : ""));
  }
  if (made->connection != nullptr) return made;
  return absl::UnavailableError(
      absl::StrCat("cannot connect: ", aws_error_str(made->error),
                   absl::StrContains(aws_error_name(made->error), "_TLS_") ? tls_advice : ""));
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Parse(absl::string_view url) {
  const std::string text = absl::StrCat(absl::StrContains(url, "://") ? "" : "https://", url);
  // The text is not shown, because it may have a secret in it.
  if (absl::StrContains(text, '@')) return Invalid("an endpoint cannot hold credentials");
  const aws_byte_cursor cursor = ToCursor(text);
  aws_uri uri;
  absl::Status malformed = Invalid(Quoted(url), " is not a URL such as https://host:port");
  if (aws_uri_init_parse(&uri, AwsAllocator(), &cursor) != 0) return malformed;
  const AwsPointer<aws_uri, aws_uri_clean_up> clean_up(&uri);
  const std::string scheme = absl::AsciiStrToLower(FromCursor(uri.scheme));
  if ((scheme != "http" && scheme != "https") || uri.host_name.len == 0 || uri.port > UINT16_MAX) {
    return malformed;
  }
  Endpoint endpoint{scheme == "https", std::string(FromCursor(uri.host_name)), uri.port,
                    std::string(absl::StripSuffix(FromCursor(uri.path), "/"))};
  if (endpoint.port == 0) endpoint.port = endpoint.uses_tls ? 443 : 80;
  return endpoint;
}

std::string Endpoint::Authority() const {
  const std::string name = absl::StrContains(host, ':') ? "[" + host + "]" : host;
  return port == (uses_tls ? 443 : 80) ? name : absl::StrCat(name, ":", port);
}

std::string Endpoint::Origin() const { return (uses_tls ? "https://" : "http://") + Authority(); }

std::string HttpReply::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

aws_http_message* ToAwsMessage(const HttpRequest& request) {
  aws_http_message* message = aws_http_message_new_request(AwsAllocator());
  aws_http_message_set_request_method(message, ToCursor(request.method));
  aws_http_message_set_request_path(message, ToCursor(request.to.path));
  HttpHeaders headers = request.headers;
  headers["host"] = request.to.Authority();
  headers["user-agent"] = "shardkeep";
  if (request.method != "GET") headers["content-length"] = absl::StrCat(request.body.size());
  for (const auto& [name, value] : headers) {
    aws_http_message_add_header(message, {.name = ToCursor(name), .value = ToCursor(value)});
  }
  return message;
}

HttpClient::~HttpClient() {
  for (const auto& [origin, pool] : pools_) aws_http_connection_manager_release(pool);
  aws_tls_ctx_release(tls_);
}

absl::StatusOr<aws_tls_ctx*> HttpClient::TlsContext() {
  const std::lock_guard lock(mu_);
  if (tls_ != nullptr) return tls_;
  aws_tls_ctx_options options;
  aws_tls_ctx_options_init_default_client(&options, AwsAllocator());
  const AwsPointer<aws_tls_ctx_options, aws_tls_ctx_options_clean_up> clean_up(&options);
  if (!ca_file_.empty() && aws_tls_ctx_options_override_default_trust_store_from_path(
                               &options, nullptr, ca_file_.c_str()) != 0) {
    return Invalid("the CA bundle ", Printable(ca_file_),
                   " cannot be used: ", aws_error_str(aws_last_error()));
  }
  tls_ = aws_tls_client_ctx_new(AwsAllocator(), &options);
  if (tls_ == nullptr) return Invalid("TLS cannot be set up: ", aws_error_str(aws_last_error()));
  return tls_;
}

absl::StatusOr<aws_http_connection_manager*> HttpClient::PoolOf(const Endpoint& endpoint) {
  const std::lock_guard lock(mu_);
  if (const auto found = pools_.find(endpoint.Origin()); found != pools_.end())
    return found->second;
  aws_byte_cursor host = ToCursor(endpoint.host);
  aws_tls_connection_options tls = {};
  const AwsPointer<aws_tls_connection_options, aws_tls_connection_options_clean_up> clean_up(&tls);
  if (endpoint.uses_tls) {
    SK_ASSIGN_OR_RETURN(aws_tls_ctx* const context, TlsContext());
    aws_tls_connection_options_init_from_ctx(&tls, context);
    aws_tls_connection_options_set_server_name(&tls, AwsAllocator(), &host);
  }
  const aws_socket_options socket = {.type = AWS_SOCKET_STREAM,
                                     .connect_timeout_ms = kConnectTimeoutMs};
  const proxy_env_var_settings proxies = {.env_var_type = AWS_HPEV_ENABLE};
  const aws_http_connection_manager_options options = {
      .bootstrap = AwsBootstrap(),
      .initial_window_size = SIZE_MAX,
      .socket_options = &socket,
      .tls_connection_options = endpoint.uses_tls ? &tls : nullptr,
      .host = host,
      .port = endpoint.port,
      .proxy_ev_settings = &proxies,
      .max_connections = kMaxConnections,
      .max_connection_idle_in_milliseconds = kIdleConnectionMs};
  if (options.bootstrap == nullptr) return absl::ResourceExhaustedError("cannot start a thread");
  aws_http_connection_manager* pool = aws_http_connection_manager_new(AwsAllocator(), &options);
  if (pool == nullptr) return Invalid("cannot connect: ", aws_error_str(aws_last_error()));
  return pools_[endpoint.Origin()] = pool;
}

absl::StatusOr<HttpReply> HttpClient::Send(const HttpRequest& request) {
  SK_ASSIGN_OR_RETURN(aws_http_connection_manager* const pool, PoolOf(request.to));
  SK_ASSIGN_OR_RETURN(const std::shared_ptr<Connecting> made, Connect(pool, request));
  aws_http_connection* const connection = made->connection;
  absl::StatusOr<HttpReply> reply = Transfer(request).Run(connection);
  // After a server's error, the next try goes to a new connection, and so often to another host.
  if (!reply.ok() || reply->status >= 500) aws_http_connection_close(connection);
  return reply;
}

}  // namespace shardkeep
