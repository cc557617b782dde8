// Authentication and authorization, shared by the gRPC server and the HTTP server.
#ifndef SHARDKEEP_SERVER_ACCESS_H_
#define SHARDKEEP_SERVER_ACCESS_H_

#include <atomic>
#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

struct AccessOptions {
  // Allows listening beyond loopback with neither a token nor a client CA.
  bool insecure = false;
  // If `token` is set, every call must present either `token` or `read_token`, which is read-only.
  std::string token = {};
  std::string read_token = {};
  // PEM files. With a client CA, every caller must have a certificate that it signed.
  std::string tls_cert_file = {};
  std::string tls_key_file = {};
  std::string tls_client_ca_file = {};
};

enum class Right { kRead, kWrite };

// Derives a read-only token from `token`. The result is the same after a restart, and does not
// reveal `token`.
std::string DeriveReadToken(const std::string& token);

// Returns InvalidArgument if the options contradict each other, or if a PEM file does not hold the
// certificate or key that it should.
absl::Status CheckAccessOptions(const AccessOptions& options);

// Thread-safe.
class Access {
 public:
  // `options` must have passed CheckAccessOptions.
  explicit Access(AccessOptions options) : options_(std::move(options)) {}

  const AccessOptions& options() const { return options_; }
  bool has_tls() const { return !options_.tls_cert_file.empty(); }
  // Returns true if the coordinator's only protection is that it listens on a loopback address.
  bool needs_loopback() const {
    return !options_.insecure && options_.token.empty() && options_.tls_client_ca_file.empty();
  }

  // Returns InvalidArgument if `host` is not a loopback address and the options require one.
  absl::Status CheckListening(const std::string& host) const;

  // Checks that a caller has `right`. `authorization` is the value of the Authorization header:
  // "Bearer TOKEN", or HTTP Basic authentication with the token as the password.
  //   Unauthenticated:  the token is missing or wrong.
  //   PermissionDenied: the token is read-only, and `right` is kWrite.
  absl::Status Check(absl::string_view authorization, Right right);

  uint64_t refusals() const { return refusals_; }

 private:
  const AccessOptions options_;
  std::atomic<uint64_t> refusals_ = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_ACCESS_H_
