// The header of a safetensors file: an 8-byte length, then JSON.
#ifndef SHARDKEEP_COMMON_FORMAT_SAFETENSORS_H_
#define SHARDKEEP_COMMON_FORMAT_SAFETENSORS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/store/blob_store.h"
#include "shardkeep/box.h"
#include "shardkeep/dtype.h"

namespace shardkeep {

struct SafetensorsEntry {
  // UTF-8.
  std::string name;
  DType dtype = DType::kUInt8;
  // The part of the global tensor that the entry holds.
  Box box;
};

struct SafetensorsHeader {
  // With the length and the padding.
  uint64_t size_bytes = 0;
  // In file order. Their bytes follow each other with no gaps.
  std::vector<SafetensorsEntry> entries;
};

enum class SafetensorsUse {
  // With the metadata by which PyTorch's HuggingFaceStorageReader places each box. A dtype that
  // this reader lacks is stored as U8.
  kShards,
  // InvalidArgument for a dtype that safetensors lacks.
  kWholeTensors,
};

// Pads to a multiple of kIoAlignment, and for a large file to one of kMaxIoAlignment.
// ResourceExhausted if it gets too long.
absl::StatusOr<std::string> EncodeSafetensorsHeader(const std::vector<SafetensorsEntry>& entries,
                                                    SafetensorsUse use);

// DataLoss unless the entries account for every byte of the file.
absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(ReadableFile& file);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_SAFETENSORS_H_
