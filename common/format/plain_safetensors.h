// Describes safetensors files that other programs wrote, so that they load like a checkpoint.
#ifndef SHARDKEEP_COMMON_FORMAT_PLAIN_SAFETENSORS_H_
#define SHARDKEEP_COMMON_FORMAT_PLAIN_SAFETENSORS_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/format/file_map.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

struct PlainCheckpoint {
  // A manifest that is never stored. Each file stands for one rank, each tensor is a top-level key
  // with a group of its own, and the id is a fingerprint of the headers.
  v1::Manifest manifest;
  // The places come from the headers, since other programs do not follow the offset rule.
  FileMap file_map;
  // This field has the same meaning as `folder` in LoadSummary.
  std::string folder;
};

// Describes `path`, which is a safetensors file or an index of such files.
absl::StatusOr<PlainCheckpoint> DescribeSafetensorsFile(BlobStore& blobs, const std::string& path);

// Describes the files that ChooseWeightFiles picks, and returns that function's errors. Returns
// DataLoss if the ranks' pieces of a tensor overlap or leave a gap.
absl::StatusOr<PlainCheckpoint> DescribeHuggingFaceFolder(BlobStore& blobs,
                                                          const std::string& path);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_PLAIN_SAFETENSORS_H_
