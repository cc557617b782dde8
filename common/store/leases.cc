#include "common/store/leases.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

constexpr absl::string_view kLeasePrefix = ".shardkeep-lease-";

}  // namespace

std::string NewLeaseName(const LeaseTerms& terms) {
  return absl::StrCat(kLeasePrefix, RandomId(), "-", absl::ToInt64Milliseconds(terms.duration), "-",
                      terms.max_waiting, "-",
                      std::max<int64_t>(absl::ToUnixMicros(terms.after), 0));
}

std::optional<LeaseTerms> ParseLeaseName(absl::string_view name) {
  if (!absl::ConsumePrefix(&name, kLeasePrefix)) return std::nullopt;
  const std::vector<absl::string_view> words = absl::StrSplit(name, '-');
  int64_t duration_ms = 0;
  uint32_t max_waiting = 0;
  int64_t after_us = 0;
  if (words.size() != 4 || !IsId(words[0]) || !absl::SimpleAtoi(words[1], &duration_ms) ||
      !absl::SimpleAtoi(words[2], &max_waiting) || !absl::SimpleAtoi(words[3], &after_us)) {
    return std::nullopt;
  }
  return LeaseTerms{absl::Milliseconds(duration_ms), max_waiting, absl::FromUnixMicros(after_us)};
}

std::vector<LeaseTerms> LiveLeases(BlobStore& blobs, const std::string& folder,
                                   const std::vector<FolderEntry>& listing, ExpiredLeases expired) {
  std::vector<LeaseTerms> live;
  for (const FolderEntry& entry : listing) {
    const std::optional<LeaseTerms> terms = ParseLeaseName(entry.name);
    if (!terms || entry.kind != FileKind::kFile) continue;
    const std::string path = JoinPath(folder, entry.name);
    // A lease that has disappeared since the listing counts as live, because its holder may have
    // renewed it under another name.
    const absl::StatusOr<FileInfo> info = StatEntry(blobs, folder, entry);
    if (!info.ok() || absl::Now() - info->modified_at <= terms->duration) {
      live.push_back(*terms);
    } else if (expired == ExpiredLeases::kRemove) {
      blobs.RemoveFile(path).IgnoreError();
    }
  }
  return live;
}

absl::StatusOr<std::vector<LeaseTerms>> FollowersOf(BlobStore& blobs, const std::string& run,
                                                    ExpiredLeases expired) {
  const std::string folder = JoinPath(run, kFollowersName);
  const absl::StatusOr<std::vector<FolderEntry>> listing = blobs.List(folder);
  if (absl::IsNotFound(listing.status())) return std::vector<LeaseTerms>();
  SK_RETURN_IF_ERROR(listing.status());
  std::vector<LeaseTerms> live = LiveLeases(blobs, folder, *listing, expired);
  if (live.empty() && !listing->empty() && expired == ExpiredLeases::kRemove) {
    blobs.RemoveFolder(folder).IgnoreError();
  }
  return live;
}

}  // namespace shardkeep
