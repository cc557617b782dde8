#include "common/store/location.h"

#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/file_url.h"
#include "common/store/object_url.h"

namespace shardkeep {

absl::StatusOr<std::string> CleanPath(absl::string_view path) {
  namespace fs = std::filesystem;
  if (path.empty()) return Invalid("the path is empty");
  SK_RETURN_IF_ERROR(CheckLimit(path.size(), kMaxPathBytes, "bytes of path"));
  if (IsObjectUrl(path)) return CleanObjectUrl(path);
  std::string in_url;
  if (IsFileUrl(path)) {
    SK_ASSIGN_OR_RETURN(in_url, PathInFileUrl(path));
    path = in_url;
  }
  if (absl::StrContains(path, '\0')) return Invalid("the path ", Quoted(path), " has a NUL byte");
  // One slash after the colon is enough, because path libraries turn "az://bucket" into
  // "az:/bucket".
  if (const size_t slash = path.find('/');
      slash != absl::string_view::npos && slash > 0 && path[slash - 1] == ':') {
    return Invalid(Quoted(path),
                   " is a URL of a kind that Shardkeep does not have; it takes a path, an s3:// "
                   "URL or a gs:// URL");
  }
  if (path == "~" || absl::StartsWith(path, "~/")) {
    return Invalid("the path ", Quoted(path),
                   " starts with a '~' that was not expanded; write the home folder out");
  }
  std::error_code error;
  const fs::path absolute = fs::absolute(std::string(path), error);
  fs::path clean = "/";
  for (const fs::path& name : absolute.relative_path()) {
    if (name == "..") {
      clean = fs::weakly_canonical(clean, error).parent_path();
    } else if (!name.empty() && name != ".") {
      clean /= name;
    }
    if (error) break;
  }
  if (error) return Invalid("cannot resolve the path ", Quoted(path), ": ", error.message());
  SK_RETURN_IF_ERROR(CheckLimit(clean.native().size(), kMaxPathBytes, "bytes of path"));
  return clean.string();
}

bool IsCleanPath(absl::string_view path) {
  if (path == "/") return true;
  if (IsObjectUrl(path)) return CleanPath(path).value_or("") == path;
  if (!absl::StartsWith(path, "/") || path.size() > kMaxPathBytes) return false;
  for (absl::string_view name : absl::StrSplit(path.substr(1), '/')) {
    if (!IsFileName(name)) return false;
  }
  return true;
}

bool IsFileName(absl::string_view name) {
  return !name.empty() && name != "." && name != ".." && !absl::StrContains(name, '\0');
}

std::string JoinPath(absl::string_view folder, absl::string_view name) {
  return absl::StrCat(folder, folder == "/" ? "" : "/", name);
}

std::string ParentPath(absl::string_view path) {
  if (IsObjectUrl(path) && SplitObjectUrl(path).key.empty()) return std::string(path);
  return std::string(path.substr(0, std::max<size_t>(path.rfind('/'), 1)));
}

absl::string_view BaseName(absl::string_view path) { return path.substr(path.rfind('/') + 1); }

bool IsWithin(absl::string_view path, absl::string_view folder) {
  return path == folder || absl::StartsWith(path, JoinPath(folder, ""));
}

}  // namespace shardkeep
