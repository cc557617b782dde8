// Sends single HTTP requests over pooled connections, with no retries.
#ifndef SHARDKEEP_COMMON_STORE_S3_HTTP_CLIENT_H_
#define SHARDKEEP_COMMON_STORE_S3_HTTP_CLIENT_H_

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

struct aws_http_connection_manager;
struct aws_http_message;
struct aws_tls_ctx;

namespace shardkeep {

struct Endpoint {
  // Parses "http[s]://host[:port][/path]". With no scheme, it takes https.
  static absl::StatusOr<Endpoint> Parse(absl::string_view url);

  // Returns the host, with the port unless that is the scheme's usual one.
  std::string Authority() const;
  // Returns the scheme and the authority.
  std::string Origin() const;

  bool uses_tls = true;
  std::string host;
  uint32_t port = 443;
  // Empty, or starts with a slash. It is percent-encoded, and in a request it ends with the query.
  std::string path = {};
};

// The names are in lower case.
using HttpHeaders = std::map<std::string, std::string>;

struct HttpRequest {
  std::string method;
  Endpoint to = {};
  HttpHeaders headers = {};
  absl::string_view body = {};
  // If this is not empty, it receives the body of a successful reply, which must fit.
  absl::Span<char> out = {};
  // The request is given up once no byte has moved for `stall`, or once it has taken `limit`.
  absl::Duration stall = absl::Seconds(5);
  absl::Duration limit = absl::InfiniteDuration();
};

struct HttpReply {
  // Returns an empty string for a header that is absent.
  std::string Header(const std::string& name) const;

  int status = 0;
  HttpHeaders headers;
  std::string body;
  // How much of the request's `out` has been filled.
  size_t out_bytes = 0;
};

// Thread-safe. It obeys HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
class HttpClient {
 public:
  // `ca_file` has the authorities to trust. If it is empty, the system's are trusted.
  explicit HttpClient(std::string ca_file) : ca_file_(std::move(ca_file)) {}
  HttpClient(const HttpClient&) = delete;
  ~HttpClient();

  // Returns the reply, whatever its status.
  //   Unavailable:      there was no whole reply.
  //   DeadlineExceeded: the request was given up.
  //   Cancelled:        a StopScope has ended the request.
  absl::StatusOr<HttpReply> Send(const HttpRequest& request);

  absl::StatusOr<aws_tls_ctx*> TlsContext();

 private:
  absl::StatusOr<aws_http_connection_manager*> PoolOf(const Endpoint& endpoint);

  const std::string ca_file_;
  std::recursive_mutex mu_;
  aws_tls_ctx* tls_ = nullptr;
  std::map<std::string, aws_http_connection_manager*> pools_;
};

// Returns the request without its body, in the runtime's form. The caller must release it.
aws_http_message* ToAwsMessage(const HttpRequest& request);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_S3_HTTP_CLIENT_H_
