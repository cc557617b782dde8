#include "common/store/file_url.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

constexpr absl::string_view kFileScheme = "file:";

bool StartsWithEscape(absl::string_view text) {
  return text.size() >= 3 && text[0] == '%' && absl::ascii_isxdigit(text[1]) &&
         absl::ascii_isxdigit(text[2]);
}

std::string DecodeEscapes(absl::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const bool escape = StartsWithEscape(text);
    decoded += escape ? absl::HexStringToBytes(text.substr(1, 2)) : std::string(1, text[0]);
    text.remove_prefix(escape ? 3 : 1);
  }
  return decoded;
}

bool NameExists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

bool EscapesAreMeant(absl::string_view path) {
  for (size_t i = 0; i < path.size(); ++i) {
    if (!StartsWithEscape(path.substr(i))) continue;
    const std::string written(path.substr(0, path.find('/', i)));
    return !NameExists(written) && NameExists(DecodeEscapes(written));
  }
  return false;
}

}  // namespace

bool IsFileUrl(absl::string_view text) {
  return absl::StartsWithIgnoreCase(text, absl::StrCat(kFileScheme, "/"));
}

absl::StatusOr<std::string> PathInFileUrl(absl::string_view url) {
  absl::string_view path = url.substr(kFileScheme.size());
  if (absl::ConsumePrefix(&path, "//")) {
    const absl::string_view host = path.substr(0, path.find('/'));
    if (absl::EqualsIgnoreCase(host, "localhost")) {
      path.remove_prefix(host.size());
    } else if (!host.empty() && host != "." && host != "..") {
      return Invalid("the URL ", Quoted(url), " names the host ", Quoted(host),
                     "; Shardkeep needs a path on a mounted file system, such as file:///ckpt, or "
                     "file://./ckpt for a relative path");
    }
  }
  if (path.empty()) return Invalid("the URL ", Quoted(url), " has no path");
  return EscapesAreMeant(path) ? DecodeEscapes(path) : std::string(path);
}

}  // namespace shardkeep
