// Computes the size, the blocks and the checksum of one shard file.
#ifndef SHARDKEEP_COMMON_FORMAT_SHARD_FILE_H_
#define SHARDKEEP_COMMON_FORMAT_SHARD_FILE_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Tensors and values have one checksum for each block of this size. The first block starts at the
// end of the header.
inline constexpr uint64_t kBlockBytes = 64 << 10;

constexpr uint64_t DivideUp(uint64_t number, uint64_t unit) { return (number + unit - 1) / unit; }
constexpr uint64_t RoundUp(uint64_t number, uint64_t unit) { return DivideUp(number, unit) * unit; }

// Returns true if the sizes are within the limits, so that the functions below cannot overflow, and
// the header is padded. The header of a plain safetensors file need not be padded.
bool HasValidSizes(const v1::ShardFile& file);

// Returns the size of the file's tensors and values together.
uint64_t DataBytes(const v1::ShardFile& file);

// Returns the size of the block table, which holds the CRC32C of the header and then that of each
// block.
uint64_t BlockTableBytes(uint64_t data_bytes);

uint64_t FileBytes(const v1::ShardFile& file);
uint64_t TotalFileBytes(const v1::Manifest& manifest);

// Returns the id of the save that wrote this file of the checkpoint `id`.
absl::string_view OriginOf(absl::string_view id, const v1::ShardFile& file);

// Returns ShardFile.content_hash. `block_hashes` has the Fingerprint of each block, back to back.
std::string ContentHash(absl::string_view header, absl::string_view block_hashes);

// Returns a checksum that ties the block table to the save that wrote this file of the checkpoint
// `id`, and to the file's sizes.
uint64_t FileChecksum(absl::string_view id, const v1::ShardFile& file, absl::string_view table);

// Returns the path of `file`, given the path that was opened and the `folder` of LoadSummary.
std::string ShardFilePath(const std::string& path, const std::string& folder,
                          const v1::ShardFile& file);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_SHARD_FILE_H_
