#include "server/access.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <openssl/sha.h>

#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/pem.h"
#include "common/base/status.h"
#include "common/base/token.h"

namespace shardkeep {
namespace {

bool IsLoopback(const sockaddr& address) {
  if (address.sa_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
  }
  return address.sa_family == AF_INET &&
         ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr) >> 24 ==
             IN_LOOPBACKNET;
}

absl::Status CheckPems(const AccessOptions& options) {
  SK_RETURN_IF_ERROR(ReadIdentity(options.tls_cert_file, options.tls_key_file).status());
  if (options.tls_client_ca_file.empty()) return absl::OkStatus();
  return ReadAuthorities(options.tls_client_ca_file).status();
}

std::string TokenIn(absl::string_view authorization) {
  const std::pair<absl::string_view, absl::string_view> words =
      absl::StrSplit(authorization, absl::MaxSplits(' ', 1));
  const absl::string_view secret = absl::StripAsciiWhitespace(words.second);
  if (absl::EqualsIgnoreCase(words.first, "Bearer")) return std::string(secret);
  std::string login;
  if (!absl::EqualsIgnoreCase(words.first, "Basic") || !absl::Base64Unescape(secret, &login)) {
    return "";
  }
  return login.substr(login.find(':') + 1);
}

}  // namespace

std::string DeriveReadToken(const std::string& token) {
  const std::string input = "read-only " + token;
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(input.data()), input.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest);
}

absl::Status CheckAccessOptions(const AccessOptions& options) {
  if (!options.read_token.empty() && options.token.empty()) {
    return Invalid("--read-token-file needs --token-file, or nobody could save");
  }
  if (!options.token.empty() && options.token == options.read_token) {
    return Invalid("--token-file and --read-token-file hold the same token");
  }
  if (options.tls_cert_file.empty() != options.tls_key_file.empty()) {
    return Invalid("--tls-cert and --tls-key go together");
  }
  if (!options.tls_cert_file.empty()) return CheckPems(options);
  if (options.tls_client_ca_file.empty()) return absl::OkStatus();
  return Invalid("--tls-client-ca needs --tls-cert and --tls-key");
}

absl::Status Access::CheckListening(const std::string& host) const {
  if (!needs_loopback()) return absl::OkStatus();
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, nullptr, &found); error != 0) {
    return Invalid("cannot resolve ", host, ": ", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    if (!IsLoopback(*found->ai_addr)) {
      return Invalid(
          host, " is not a loopback address, so whoever can reach it would be served; ",
          "pass --token-file or --tls-client-ca, or --insecure if the network is trusted");
    }
  }
  return absl::OkStatus();
}

absl::Status Access::Check(absl::string_view authorization, Right right) {
  if (options_.token.empty()) return absl::OkStatus();
  const std::string given = TokenIn(authorization);
  const bool writes = SecretsEqual(given, options_.token);
  const bool reads = SecretsEqual(given, options_.read_token) && !options_.read_token.empty();
  if (writes || (reads && right == Right::kRead)) return absl::OkStatus();
  ++refusals_;
  if (reads)
    return absl::PermissionDeniedError(
        "the token is read-only (--token-file, SHARDKEEP_TOKEN_FILE)");
  return absl::UnauthenticatedError(
      "the token is missing or wrong (--token-file, SHARDKEEP_TOKEN_FILE)");
}

}  // namespace shardkeep
