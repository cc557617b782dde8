// Reads and writes the header of a safetensors file, which is an 8-byte length followed by JSON.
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
  // The name must be valid UTF-8.
  std::string name;
  DType dtype = DType::kUInt8;
  // The part of the global tensor that the entry holds.
  Box box;
};

struct SafetensorsHeader {
  // The size of the header, including its length field and its padding.
  uint64_t size_bytes = 0;
  // The entries in file order. Their bytes follow each other with no gaps.
  std::vector<SafetensorsEntry> entries;
};

enum class SafetensorsUse {
  // The header includes the metadata by which PyTorch's HuggingFaceStorageReader places each box. A
  // dtype that this reader lacks is stored as U8.
  kShards,
  // The header describes whole tensors. A dtype that safetensors lacks gives InvalidArgument.
  kWholeTensors,
};

// Returns the header, padded to a multiple of kIoAlignment or, for a large file, of
// kMaxIoAlignment. Returns ResourceExhausted if the header would be too long.
absl::StatusOr<std::string> EncodeSafetensorsHeader(const std::vector<SafetensorsEntry>& entries,
                                                    SafetensorsUse use);

// Returns DataLoss unless the header is well formed and its entries account for every byte of the
// file. Returns Unimplemented for a dtype that PyTorch lacks.
absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(ReadableFile& file);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_SAFETENSORS_H_
