// Turns a checkpoint into a Hugging Face model's weights.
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
  // Take only the tensors under this key, and take it off their names.
  std::string prefix = {};
  // Cast float64, float32, float16 and bfloat16 tensors to this one of them.
  std::optional<DType> dtype = std::nullopt;
  // Of the tensors in one file. A larger tensor gets a file to itself.
  uint64_t max_file_bytes = 5'000'000'000;
  IoOptions io = {};
  // Leave out the tensors under these keys. Each is looked for among the checkpoint's keys, and
  // then among the names that the export would give.
  std::vector<std::string> exclude = {};
  // Take these parts out of every name, at any depth: "inner" turns "a.inner.b" into "a.b".
  std::vector<std::string> strip = {};
  // By default the export takes out the name parts that PyTorch's wrappers add, such as
  // "_orig_mod", and leaves out the training state that torchtitan saves beside the model's keys.
  // Set this to do neither.
  bool verbatim = false;
};

struct ExportReport {
  // Names in the output folder. The index is the last.
  std::vector<std::string> files;
  uint64_t tensor_count = 0;
  uint64_t tensor_bytes = 0;
  // What is under the prefix and has no place in a model's weights: values and per-rank parts.
  std::vector<std::string> skipped;
  // Casts that overflowed, and names that `from_pretrained` is unlikely to know.
  std::vector<std::string> warnings;
  // The tensors that were left out by `exclude`, or as training state.
  std::vector<std::string> excluded;
  // The parts that were taken out of names, sorted.
  std::vector<std::string> stripped;
};

// Writes whole tensors into safetensors files with an index, in under 256 MiB of memory. The index
// appears last, once all is synced; after an error `folder` has none of it. Besides Load's errors:
//   AlreadyExists:   `folder` has weights or a checkpoint already. Other files, such as a
//                    config.json, may be there.
//   InvalidArgument: no tensor is selected, a key to exclude matches nothing, two tensors would
//                    get one name, or safetensors has no such dtype.
absl::StatusOr<ExportReport> Export(absl::string_view checkpoint, absl::string_view folder,
                                    const ExportOptions& options = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_EXPORT_H_
