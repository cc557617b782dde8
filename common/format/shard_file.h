// The arithmetic of one shard file: its size, its blocks and its checksum.
#ifndef SHARDKEEP_COMMON_FORMAT_SHARD_FILE_H_
#define SHARDKEEP_COMMON_FORMAT_SHARD_FILE_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Tensors and values are checked in blocks of this size, counted from the header's end.
inline constexpr uint64_t kBlockBytes = 64 << 10;

constexpr uint64_t DivideUp(uint64_t number, uint64_t unit) { return (number + unit - 1) / unit; }
constexpr uint64_t RoundUp(uint64_t number, uint64_t unit) { return DivideUp(number, unit) * unit; }

// True if the sizes are within the limits, so that the functions below do not overflow, and the
// header of a file that is not plain is padded.
bool HasValidSizes(const v1::ShardFile& file);

// Tensors and values.
uint64_t DataBytes(const v1::ShardFile& file);

// The table has the header's CRC32C, then each block's.
uint64_t BlockTableBytes(uint64_t data_bytes);

uint64_t FileBytes(const v1::ShardFile& file);
uint64_t TotalFileBytes(const v1::Manifest& manifest);

// Binds the block table to this file of the checkpoint `id`, and to its sizes.
uint64_t FileChecksum(absl::string_view id, const v1::ShardFile& file, absl::string_view table);

// Where `file` is, given the path that was opened and LoadSummary's `folder`.
std::string ShardFilePath(const std::string& path, const std::string& folder,
                          const v1::ShardFile& file);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_SHARD_FILE_H_
