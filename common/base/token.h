// The secret by which a coordinator knows its clients.
#ifndef SHARDKEEP_COMMON_BASE_TOKEN_H_
#define SHARDKEEP_COMMON_BASE_TOKEN_H_

#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

// The first line of a file, without the blanks around it. No error quotes it.
absl::StatusOr<std::string> ReadToken(const std::string& path);

// InvalidArgument unless it is 1 to 4,096 characters of visible ASCII.
absl::Status CheckToken(absl::string_view token);

// The header that carries a token, and its value.
inline constexpr const char* kTokenHeader = "authorization";
inline std::string TokenHeaderValue(const std::string& token) { return "Bearer " + token; }

// Takes the same time wherever the two differ.
bool SecretsEqual(absl::string_view given, absl::string_view secret);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_TOKEN_H_
