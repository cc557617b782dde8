// The names of the files, folders and safetensors entries of a checkpoint.
#ifndef SHARDKEEP_COMMON_FORMAT_NAMES_H_
#define SHARDKEEP_COMMON_FORMAT_NAMES_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "common/format/step_in_name.h"

namespace shardkeep {

// DCP's name for its metadata, which training frameworks take to mean "complete".
inline constexpr absl::string_view kManifestName = ".metadata";
inline constexpr absl::string_view kPendingName = "pending";
// In a checkpoint's folder.
inline constexpr absl::string_view kPinName = ".shardkeep-pin";
// In a shards folder: a reader has proven it damaged.
inline constexpr absl::string_view kDamagedName = "damaged";
// In a run's folder.
inline constexpr absl::string_view kRetentionName = ".shardkeep-retention";
inline constexpr absl::string_view kContactName = ".shardkeep-coordinator";
inline constexpr absl::string_view kFollowersName = ".shardkeep-followers";
inline constexpr absl::string_view kValuesEntry = "__shardkeep_values__";
inline constexpr absl::string_view kBlockTableEntry = "__shardkeep_checksums__";

// "shards-<id>"
std::string ShardsFolderName(absl::string_view id);
// The id in such a name.
std::optional<std::string> ShardsFolderId(absl::string_view name);

// "abandoned-<id>", beside the shards of a save that has been given up.
std::string AbandonedMarkName(absl::string_view id);
std::optional<std::string> AbandonedMarkId(absl::string_view name);

// ".shardkeep-removal-<id>", the folder into which a removal moves the manifest.
std::string RemovalFolderName(absl::string_view id);
bool IsRemovalFolderName(absl::string_view name);

// "<note>.<id>", under which a pin, or a note in a run's folder, is written before it is renamed.
std::string DraftName(absl::string_view note, absl::string_view id);
bool IsDraftName(absl::string_view name);

// ".shardkeep-score-<id>-<hash of the metric's name>", a score of the checkpoint `id`.
std::string ScoreFileName(absl::string_view id, absl::string_view metric);
// The id in such a name, and in that of its draft.
std::optional<std::string> ScoreFileId(absl::string_view name);

// "rank-00017-0.safetensors"
std::string ShardFileName(uint32_t rank, uint32_t index);
bool IsShardFileName(absl::string_view name);

// True for the keys that safetensors or Shardkeep use themselves.
bool IsReservedKey(absl::string_view key);

// The safetensors entry for one rank's own copy of a per-rank tensor.
std::string PerRankEntryName(absl::string_view name, uint32_t rank);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_NAMES_H_
