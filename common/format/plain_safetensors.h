// Describes safetensors files that other programs wrote, so that they load like a checkpoint.
#ifndef SHARDKEEP_COMMON_FORMAT_PLAIN_SAFETENSORS_H_
#define SHARDKEEP_COMMON_FORMAT_PLAIN_SAFETENSORS_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/storage/storage.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// In the manifest that these return, each file stands for one rank, each tensor is a top-level
// key with one box, and the id is a fingerprint of the headers. It is never stored.
absl::StatusOr<v1::Manifest> DescribeSafetensorsFile(Storage& storage, const std::string& path);

// Takes the files that the folder's `*.safetensors.index.json` names, or else its only
// `*.safetensors` file. NotFound if it has neither.
absl::StatusOr<v1::Manifest> DescribeHuggingFaceFolder(Storage& storage, const std::string& path);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_PLAIN_SAFETENSORS_H_
