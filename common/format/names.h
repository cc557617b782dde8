// The names of the files, folders and safetensors entries of a checkpoint.
#ifndef SHARDKEEP_COMMON_FORMAT_NAMES_H_
#define SHARDKEEP_COMMON_FORMAT_NAMES_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace shardkeep {

// DCP's name for its metadata, which training frameworks take to mean "complete".
inline constexpr absl::string_view kManifestName = ".metadata";
inline constexpr absl::string_view kPendingName = "pending";
// In a checkpoint's folder: its pin, and its manifest once a removal has begun.
inline constexpr absl::string_view kPinName = ".shardkeep-pin";
inline constexpr absl::string_view kRemovedName = ".shardkeep-removed";
// In a shards folder: its save has been given up, or a reader has proven it damaged.
inline constexpr absl::string_view kAbandonedName = "abandoned";
inline constexpr absl::string_view kDamagedName = "damaged";
// In a run's folder.
inline constexpr absl::string_view kRetentionName = ".shardkeep-retention";
inline constexpr absl::string_view kContactName = ".shardkeep-coordinator";
inline constexpr absl::string_view kValuesEntry = "__shardkeep_values__";
inline constexpr absl::string_view kBlockTableEntry = "__shardkeep_checksums__";

// "shards-<id>"
std::string ShardsFolderName(absl::string_view id);
// The id in such a name.
std::optional<std::string> ShardsFolderId(absl::string_view name);

// "rank-00017-0.safetensors"
std::string ShardFileName(uint32_t rank, uint32_t index);
bool IsShardFileName(absl::string_view name);

// True for the keys that safetensors or Shardkeep use themselves.
bool IsReservedKey(absl::string_view key);

// The safetensors entry for one rank's own copy of a per-rank tensor.
std::string PerRankEntryName(absl::string_view name, uint32_t rank);

// The number that ends the last name in `path`, if one does and fits in 63 bits.
std::optional<int64_t> StepInName(absl::string_view path);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_NAMES_H_
