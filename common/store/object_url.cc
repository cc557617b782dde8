#include "common/store/object_url.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

// S3 and GCS both have this limit.
constexpr size_t kMaxObjectKeyBytes = 1024;

// Returns the canonical scheme, or an empty string.
absl::string_view ObjectScheme(absl::string_view text) {
  const auto has = [&](absl::string_view start) { return absl::StartsWithIgnoreCase(text, start); };
  if (has("s3:/") || has("s3a:/")) return "s3";
  return has("gs:/") || has("gcs:/") ? "gs" : "";
}

bool IsBucketCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
}

}  // namespace

bool IsObjectUrl(absl::string_view text) { return !ObjectScheme(text).empty(); }

absl::StatusOr<std::string> CleanObjectUrl(absl::string_view url) {
  const absl::string_view rest = url.substr(url.find('/'));
  std::vector<absl::string_view> names = absl::StrSplit(rest, '/', absl::SkipEmpty());
  if (names.empty() || absl::StartsWith(rest, "///")) {
    return Invalid("the URL ", Quoted(url), " names no bucket");
  }
  if (!absl::c_all_of(names[0], IsBucketCharacter) || !absl::ascii_isalnum(names[0][0])) {
    // The URL is not shown, because it may have a secret in it.
    if (absl::StrContains(url, '@')) {
      return Invalid("a URL cannot hold credentials; give them in the environment or a profile");
    }
    return Invalid(Quoted(names[0]), " is not the name of a bucket; the form is ",
                   ObjectScheme(url), "://bucket/folder, and AWS_ENDPOINT_URL names the server");
  }
  std::erase(names, ".");
  if (absl::c_linear_search(names, "..")) {
    return Invalid("the URL ", Quoted(url), " has '..', which servers read in different ways");
  }
  std::string clean = absl::StrCat(ObjectScheme(url), "://", absl::StrJoin(names, "/"));
  if (!IsUtf8(clean) || absl::c_any_of(clean, absl::ascii_iscntrl)) {
    return Invalid("the URL ", Quoted(url), " has a control character, or is not UTF-8");
  }
  SK_RETURN_IF_ERROR(
      CheckLimit(SplitObjectUrl(clean).key.size(), kMaxObjectKeyBytes, "bytes of key"));
  return clean;
}

ObjectUrl SplitObjectUrl(absl::string_view url) {
  const size_t colon = url.find(':');
  const std::pair<absl::string_view, absl::string_view> rest =
      absl::StrSplit(url.substr(colon + 3), absl::MaxSplits('/', 1));
  return {url.substr(0, colon), rest.first, rest.second};
}

}  // namespace shardkeep
