// Reads and checks tokens, the shared secrets with which a coordinator authenticates its clients.
#ifndef SHARDKEEP_COMMON_BASE_TOKEN_H_
#define SHARDKEEP_COMMON_BASE_TOKEN_H_

#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

// Returns the first line of the file `path`, without the whitespace around it. Fails if the file
// cannot be opened or the line does not pass CheckToken. Error messages never quote the token.
absl::StatusOr<std::string> ReadToken(const std::string& path);

// Returns InvalidArgument unless `token` is 1 to 4,096 visible ASCII characters.
absl::Status CheckToken(absl::string_view token);

// The name of the request header that carries a token, and the value of that header.
inline constexpr const char* kTokenHeader = "authorization";
inline std::string TokenHeaderValue(const std::string& token) { return "Bearer " + token; }

// Compares two secrets in constant time, so that the timing does not reveal where they differ.
bool SecretsEqual(absl::string_view given, absl::string_view secret);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_TOKEN_H_
