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
};

struct ExportReport {
  // Names in the output folder. The index is the last.
  std::vector<std::string> files;
  uint64_t tensor_count = 0;
  uint64_t tensor_bytes = 0;
  // What is under the prefix and has no place in a model's weights: values and per-rank parts.
  std::vector<std::string> skipped;
  // Casts that overflowed.
  std::vector<std::string> warnings;
};

// Writes whole tensors into safetensors files with an index, in under 256 MiB of memory. The index
// appears last, once all is synced; after an error `folder` has none of it. Besides Load's errors:
//   AlreadyExists:   `folder` has weights or a checkpoint already. Other files, such as a
//                    config.json, may be there.
//   InvalidArgument: no tensor is selected, or safetensors has no such dtype.
absl::StatusOr<ExportReport> Export(absl::string_view checkpoint, absl::string_view folder,
                                    const ExportOptions& options = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_EXPORT_H_
