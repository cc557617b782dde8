// Exports a checkpoint as the weight files of a Hugging Face model.
#ifndef SHARDKEEP_EXPORT_H_
#define SHARDKEEP_EXPORT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/dtype.h"
#include "shardkeep/io_options.h"

namespace shardkeep {

struct ExportOptions {
  // Export only the tensors under this key, and remove the key from their names.
  std::string prefix = {};
  // Cast all float64, float32, float16 and bfloat16 tensors to this dtype, which must be one of
  // those four.
  std::optional<DType> dtype = std::nullopt;
  // The most tensor bytes in one file. A larger tensor gets a file to itself.
  uint64_t max_file_bytes = 5'000'000'000;
  IoOptions io = {};
  // Leave out the tensors under these keys. Each key is looked for among the checkpoint's keys
  // first, and then among the names that the export would give.
  std::vector<std::string> exclude = {};
  // Remove these components from every name, at any depth: "inner" turns "a.inner.b" into "a.b".
  std::vector<std::string> strip = {};
  // By default the export removes the name components that PyTorch's wrappers add, such as
  // "_orig_mod", and leaves out the training state that torchtitan saves beside the model's keys.
  // Set this to do neither.
  bool verbatim = false;
  // If set, export only the PEFT adapter of this name, which is usually "default", as the files
  // that PeftModel.from_pretrained loads.
  std::string adapter = {};
};

struct ExportReport {
  // The names of the files that were written to the output folder. The index, if any, is last.
  std::vector<std::string> files;
  uint64_t tensor_count = 0;
  uint64_t tensor_bytes = 0;
  // The entries under the prefix that were skipped because they cannot be model weights: values
  // that are not tensors, and per-rank entries.
  std::vector<std::string> skipped;
  // Warnings about casts that overflowed, and about names that `from_pretrained` is unlikely to
  // know.
  std::vector<std::string> warnings;
  // The tensors that were left out because `exclude` names them or because they are training state.
  std::vector<std::string> excluded;
  // The components that were removed from names, sorted.
  std::vector<std::string> stripped;
  // The checkpoint's side files that were copied to the output folder, under their new names.
  std::vector<std::string> side_files;
};

// Writes the checkpoint's tensors, whole, into safetensors files with an index in `folder`. It also
// copies those side files, such as a config.json, that `folder` lacks. It uses under 256 MiB of
// memory. The index appears last, once all the other files are synced. After an error, `folder`
// holds none of the export's files. Besides the errors of Load:
//   AlreadyExists:   `folder` already has weights or a checkpoint. Other files, such as a
//                    config.json, may be there.
//   InvalidArgument: no tensor is selected, a key to exclude matches nothing, two tensors would get
//                    the same name, or safetensors does not support a dtype.
absl::StatusOr<ExportReport> Export(absl::string_view checkpoint, absl::string_view folder,
                                    const ExportOptions& options = {});

// Does what Export does for the last of `checkpoints`, but each float64, float32, float16 or
// bfloat16 tensor is the mean of that tensor over all of them, computed in float64. The checkpoints
// may have different layouts. The memory that it uses does not grow with their size. Returns
// InvalidArgument unless they all have the same tensors in the same shapes.
absl::StatusOr<ExportReport> Average(const std::vector<std::string>& checkpoints,
                                     absl::string_view folder, const ExportOptions& options = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_EXPORT_H_
