// Describes a checkpoint's side files: the small files, such as a framework's "trainer_state.json",
// that are committed together with its tensors.
#ifndef SHARDKEEP_COMMON_FORMAT_SIDE_FILE_LIST_H_
#define SHARDKEEP_COMMON_FORMAT_SIDE_FILE_LIST_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Maps the name of each side file to its contents.
using SideFileContents = std::map<std::string, std::string>;
using SideFileList = google::protobuf::RepeatedPtrField<v1::SideFile>;

SideFileList ListSideFiles(const SideFileContents& contents);

// Returns InvalidArgument unless the names are sorted, plain names that Shardkeep does not use
// itself, and ResourceExhausted if a limit is exceeded.
absl::Status CheckSideFileList(const SideFileList& list);

// Returns the size of all files of a list that has passed CheckSideFileList.
uint64_t TotalSideFileBytes(const SideFileList& list);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_SIDE_FILE_LIST_H_
