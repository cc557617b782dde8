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
};

struct ExportReport {
  // The names of the files that were written to the output folder. The index file is last.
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
};

// Writes the checkpoint's tensors, whole, into safetensors files with an index in `folder`. It uses
// under 256 MiB of memory. The index appears last, once all the other files are synced. After an
// error, `folder` holds none of the export's files. Besides the errors of Load:
//   AlreadyExists:   `folder` already has weights or a checkpoint. Other files, such as a
//                    config.json, may be there.
//   InvalidArgument: no tensor is selected, a key to exclude matches nothing, two tensors would get
//                    the same name, or safetensors does not support a dtype.
absl::StatusOr<ExportReport> Export(absl::string_view checkpoint, absl::string_view folder,
                                    const ExportOptions& options = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_EXPORT_H_
