#include "common/format/side_file_list.h"

#include "absl/strings/match.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/format/names.h"

namespace shardkeep {
namespace {

absl::Status CheckSideFileName(const std::string& name) {
  SK_RETURN_IF_ERROR(CheckLimit(name.size(), kMaxSideFileNameBytes, "bytes of a side file's name"));
  if (name.empty() || name[0] == '.' || absl::StrContains(name, '/') || Printable(name) != name) {
    return Invalid("the side file ", Quoted(name),
                   " needs a printable name that has no '/' and does not start with a dot");
  }
  if (ShardsFolderId(name) || AbandonedMarkId(name)) {
    return Invalid("the side file ", Quoted(name), " has a name that Shardkeep uses itself");
  }
  return absl::OkStatus();
}

}  // namespace

SideFileList ListSideFiles(const SideFileContents& contents) {
  SideFileList list;
  for (const auto& [name, bytes] : contents) {
    v1::SideFile& file = *list.Add();
    file.set_name(name);
    file.set_size_bytes(bytes.size());
    file.set_checksum(Hash64(bytes));
  }
  return list;
}

absl::Status CheckSideFileList(const SideFileList& list) {
  SK_RETURN_IF_ERROR(CheckLimit(list.size(), kMaxSideFiles, "side files"));
  absl::string_view previous;
  for (const v1::SideFile& file : list) {
    SK_RETURN_IF_ERROR(CheckSideFileName(file.name()));
    SK_RETURN_IF_ERROR(CheckLimit(file.size_bytes(), kMaxSideFileBytes, "bytes of side files"));
    if (file.name() <= previous) return Invalid("the side files are not sorted by name");
    previous = file.name();
  }
  return CheckLimit(TotalSideFileBytes(list), kMaxSideFileBytes, "bytes of side files");
}

uint64_t TotalSideFileBytes(const SideFileList& list) {
  uint64_t total = 0;
  for (const v1::SideFile& file : list) total += file.size_bytes();
  return total;
}

}  // namespace shardkeep
