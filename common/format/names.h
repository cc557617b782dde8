// The names of the files, folders and safetensors entries of a checkpoint.
#ifndef SHARDKEEP_COMMON_FORMAT_NAMES_H_
#define SHARDKEEP_COMMON_FORMAT_NAMES_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "common/format/step_in_name.h"

namespace shardkeep {

// The manifest has the name that DCP gives its metadata, because training frameworks take a file of
// that name to mean that the checkpoint is complete.
inline constexpr absl::string_view kManifestName = ".metadata";
inline constexpr absl::string_view kPendingName = "pending";
// This file in a checkpoint's folder pins the checkpoint.
inline constexpr absl::string_view kPinName = ".shardkeep-pin";
// This file in a shards folder records that a reader has proven the shards damaged.
inline constexpr absl::string_view kDamagedName = "damaged";
// This file in a shards folder holds the contents of the checkpoint's side files.
inline constexpr absl::string_view kSideFilesName = "side-files";
// These three names are in a run's folder.
inline constexpr absl::string_view kRetentionName = ".shardkeep-retention";
inline constexpr absl::string_view kContactName = ".shardkeep-coordinator";
inline constexpr absl::string_view kFollowersName = ".shardkeep-followers";
// This name in a run's folder is not hidden, so that `rm -r RUN/*` also disowns the run's copies in
// the memory tier.
inline constexpr absl::string_view kStartRecordName = "memory-tier.json";
inline constexpr absl::string_view kValuesEntry = "__shardkeep_values__";
inline constexpr absl::string_view kBlockTableEntry = "__shardkeep_checksums__";

// Returns "shards-<id>".
std::string ShardsFolderName(absl::string_view id);
// Returns the id in the name of a shards folder, or nothing for any other name.
std::optional<std::string> ShardsFolderId(absl::string_view name);

// Returns "abandoned-<id>", the name of the mark beside the shards of a save that has been given
// up.
std::string AbandonedMarkName(absl::string_view id);
std::optional<std::string> AbandonedMarkId(absl::string_view name);

// Returns ".shardkeep-removal-<id>", the name of the folder into which a removal moves the
// manifest.
std::string RemovalFolderName(absl::string_view id);
bool IsRemovalFolderName(absl::string_view name);

// Returns ".shardkeep-claim-<id>", the name of the object by which a process announces that it is
// about to replace or remove the manifest in an object store.
std::string ClaimName(absl::string_view id);
bool IsClaimName(absl::string_view name);

// Returns ".shardkeep-damaged-<id>". This file in a run records that a checkpoint with files of the
// save `id` has been found damaged, so that those files are not reused unchecked.
std::string DamagedOriginName(absl::string_view id);

// Returns the given file name followed by ".<id>". A store may write a small file, such as a pin or
// a run's retention rules, under this temporary name before it publishes the file.
std::string DraftName(absl::string_view file_name, absl::string_view id);
bool IsDraftName(absl::string_view name);

// Returns ".shardkeep-score-<id>-<hash of the metric's name>", the name of the file that holds a
// score of the checkpoint `id`.
std::string ScoreFileName(absl::string_view id, absl::string_view metric);
// Returns the checkpoint id in the name of a score file or of its draft, or nothing for any other
// name.
std::optional<std::string> ScoreFileId(absl::string_view name);

// Returns a name such as "rank-00017-0.safetensors".
std::string ShardFileName(uint32_t rank, uint32_t index);
// Returns the rank and the index in such a name, or nothing for any other name.
std::optional<std::pair<uint32_t, uint32_t>> ParseShardFileName(absl::string_view name);
bool IsShardFileName(absl::string_view name);
// Returns true for the name of any file that Shardkeep writes in a shards folder.
bool BelongsInShardsFolder(absl::string_view name);

// Returns true for the keys that safetensors or Shardkeep use themselves.
bool IsReservedKey(absl::string_view key);

// Returns the name of the safetensors entry for one rank's own copy of a per-rank tensor.
std::string PerRankEntryName(absl::string_view name, uint32_t rank);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_NAMES_H_
