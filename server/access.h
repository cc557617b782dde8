// Who may do what, for gRPC and HTTP alike.
#ifndef SHARDKEEP_SERVER_ACCESS_H_
#define SHARDKEEP_SERVER_ACCESS_H_

#include <atomic>
#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

struct AccessOptions {
  // Allows listening beyond loopback with neither a token nor a client CA.
  bool insecure = false;
  // If the first is set, every call must bring one of them.
  std::string token = {};
  std::string read_token = {};
  // PEM files. With a client CA, every caller must have a certificate that it signed.
  std::string tls_cert_file = {};
  std::string tls_key_file = {};
  std::string tls_client_ca_file = {};
};

enum class Right { kRead, kWrite };

// A read-only token that is the same after a restart, and gives `token` away to nobody.
std::string DeriveReadToken(const std::string& token);

// InvalidArgument if the options contradict each other, or a PEM file is not what it should be.
absl::Status CheckAccessOptions(const AccessOptions& options);

// Thread-safe.
class Access {
 public:
  // They have passed CheckAccessOptions.
  explicit Access(AccessOptions options) : options_(std::move(options)) {}

  const AccessOptions& options() const { return options_; }
  bool has_tls() const { return !options_.tls_cert_file.empty(); }
  // True if the only protection is that it listens on loopback.
  bool needs_loopback() const {
    return !options_.insecure && options_.token.empty() && options_.tls_client_ca_file.empty();
  }

  // InvalidArgument if `host` is beyond loopback, and that is not allowed.
  absl::Status CheckListening(const std::string& host) const;

  // `authorization` is that header's value: "Bearer TOKEN", or HTTP's "Basic" with the token as the
  // password. Unauthenticated if the token is wrong, PermissionDenied if it lacks the right.
  absl::Status Check(absl::string_view authorization, Right right);

  uint64_t refusals() const { return refusals_; }

 private:
  const AccessOptions options_;
  std::atomic<uint64_t> refusals_ = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_ACCESS_H_
