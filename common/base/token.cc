#include "common/base/token.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "absl/strings/ascii.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

constexpr size_t kMaxTokenBytes = 4096;

}  // namespace

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, "cannot open " + Printable(path));
  std::array<char, 2 * kMaxTokenBytes> line{};
  file.getline(line.data(), line.size());
  std::string token(absl::StripAsciiWhitespace(line.data()));
  SK_RETURN_IF_ERROR(Annotate(CheckToken(token), Printable(path)));
  return token;
}

absl::Status CheckToken(absl::string_view token) {
  if (!token.empty() && token.size() <= kMaxTokenBytes &&
      std::all_of(token.begin(), token.end(), absl::ascii_isgraph)) {
    return absl::OkStatus();
  }
  return Invalid("a token must be 1 to ", kMaxTokenBytes,
                 " characters of ASCII, with no blank and no byte order mark");
}

bool SecretsEqual(absl::string_view given, absl::string_view secret) {
  volatile int difference = given.size() == secret.size() ? 0 : 1;
  for (size_t i = 0; i < given.size() && !secret.empty(); ++i) {
    difference = difference | (given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

}  // namespace shardkeep
