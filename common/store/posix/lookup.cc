#include "common/store/posix/lookup.h"

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/location.h"

namespace shardkeep::posix {
namespace {

// Fails if the path `absent` is missing because of a dangling link. A run on a volume that is not
// mounted must not look like a new run.
absl::Status CheckNoDanglingLink(FileSystem& files, std::string absent) {
  while (absent != "/" && absl::IsNotFound(files.KindOf(ParentPath(absent)).status())) {
    absent = ParentPath(absent);
  }
  for (const FolderEntry& entry :
       files.List(ParentPath(absent)).value_or(std::vector<FolderEntry>())) {
    if (entry.name != BaseName(absent) || entry.kind != FileKind::kOther) continue;
    return absl::FailedPreconditionError(Printable(absent) + " is a link that leads nowhere");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<RunEntry>> ListRunFolder(FileSystem& files, const std::string& run) {
  const absl::StatusOr<std::vector<FolderEntry>> listing = files.List(run);
  if (absl::IsNotFound(listing.status())) SK_RETURN_IF_ERROR(CheckNoDanglingLink(files, run));
  SK_RETURN_IF_ERROR(listing.status());
  std::vector<RunEntry> entries;
  for (const FolderEntry& found : *listing) {
    // A volume's root has lost+found, which only its administrator may open.
    if (found.kind == FileKind::kFile || found.name == "lost+found") continue;
    RunEntry& entry = entries.emplace_back(RunEntry{JoinPath(run, found.name)});
    entry.is_link = found.kind == FileKind::kOther;
    if (entry.is_link) entry.link_error = files.KindOf(entry.path).status();
  }
  return entries;
}

}  // namespace shardkeep::posix
