// Decides which safetensors files of a Hugging Face folder hold the model's weights.
#ifndef SHARDKEEP_COMMON_FORMAT_WEIGHT_FILES_H_
#define SHARDKEEP_COMMON_FORMAT_WEIGHT_FILES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/store/blob_store.h"

namespace shardkeep {

inline constexpr absl::string_view kWeightsIndexName = "model.safetensors.index.json";

struct WeightFiles {
  // What it means when several of the files have a tensor of one name.
  enum class Repeats {
    kAreDamage,
    // The last file's tensor is the one that counts, as it is for transformers.
    kReplace,
    // Each file has one rank's piece of the tensor.
    kArePieces,
  };

  // Sorted, and relative to the folder.
  std::vector<std::string> names;
  Repeats repeats = Repeats::kAreDamage;
  // The file that gave the names, if any: an index, or a config.json.
  std::string named_by = {};
  // An index's map from tensors to files.
  std::map<std::string, std::string> weight_map = {};
};

// Chooses as transformers does, and knows some folders that transformers refuses. docs/format.md
// gives the order.
//   NotFound:           the folder has no safetensors file.
//   FailedPrecondition: the choice is ambiguous.
//   DataLoss:           an index is malformed, or one of a series of numbered files is missing.
absl::StatusOr<WeightFiles> ChooseWeightFiles(BlobStore& blobs, const std::string& folder);

// True for "model.safetensors.index.json", and for a variant's "model.safetensors.index.fp16.json".
bool IsWeightsIndexName(absl::string_view name);

// Returns the files that the index at `path` names. DataLoss if it is malformed.
absl::StatusOr<WeightFiles> ReadWeightsIndex(BlobStore& blobs, const std::string& path);

// True for a name such as "shard-00002-model-00001-of-00003.safetensors", which each rank's files
// get from PyTorch's HuggingFaceStorageWriter(save_distributed=True).
bool IsPieceFileName(absl::string_view name);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_WEIGHT_FILES_H_
