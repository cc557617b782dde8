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
  // What it means when several of the files have a tensor with the same name.
  enum class Repeats {
    kAreDamage,
    // The tensor in the last file replaces the others, as it does in transformers.
    kReplace,
    // Each file has one rank's piece of the tensor.
    kArePieces,
  };

  // The names of the files, sorted and relative to the folder.
  std::vector<std::string> names;
  Repeats repeats = Repeats::kAreDamage;
  // The index or config.json that gave the names, or empty if no file did.
  std::string named_by = {};
  // The index's map from tensor names to file names, if there is an index.
  std::map<std::string, std::string> weight_map = {};
};

// Chooses the files that transformers would load, and also accepts some folders that transformers
// refuses. docs/reference/format.md gives the order of the choices.
//   NotFound:           the folder has no safetensors file.
//   FailedPrecondition: the choice is ambiguous.
//   DataLoss:           an index is malformed, or one of a series of numbered files is missing.
absl::StatusOr<WeightFiles> ChooseWeightFiles(BlobStore& blobs, const std::string& folder);

// Returns true for "model.safetensors.index.json", and for the index of a variant, such as
// "model.safetensors.index.fp16.json".
bool IsWeightsIndexName(absl::string_view name);

// Returns the files that the index at `path` names, or DataLoss if the index is malformed.
absl::StatusOr<WeightFiles> ReadWeightsIndex(BlobStore& blobs, const std::string& path);

// Returns true for a name such as "shard-00002-model-00001-of-00003.safetensors". PyTorch's
// HuggingFaceStorageWriter(save_distributed=True) gives such names to each rank's files.
bool IsPieceFileName(absl::string_view name);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_WEIGHT_FILES_H_
