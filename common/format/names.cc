#include "common/format/names.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/random_id.h"
#include "common/format/checksum.h"

namespace shardkeep {
namespace {

constexpr absl::string_view kScorePrefix = ".shardkeep-score-";

std::optional<std::string> IdAfter(absl::string_view prefix, absl::string_view name) {
  if (!absl::ConsumePrefix(&name, prefix) || !IsId(name)) return std::nullopt;
  return std::string(name);
}

}  // namespace

std::string ShardsFolderName(absl::string_view id) { return absl::StrFormat("shards-%s", id); }

std::optional<std::string> ShardsFolderId(absl::string_view name) {
  return IdAfter(ShardsFolderName(""), name);
}

std::string AbandonedMarkName(absl::string_view id) { return absl::StrFormat("abandoned-%s", id); }

std::optional<std::string> AbandonedMarkId(absl::string_view name) {
  return IdAfter(AbandonedMarkName(""), name);
}

std::string RemovalFolderName(absl::string_view id) {
  return absl::StrFormat(".shardkeep-removal-%s", id);
}

bool IsRemovalFolderName(absl::string_view name) {
  return IdAfter(RemovalFolderName(""), name).has_value();
}

std::string ClaimName(absl::string_view id) { return absl::StrFormat(".shardkeep-claim-%s", id); }

bool IsClaimName(absl::string_view name) { return IdAfter(ClaimName(""), name).has_value(); }

std::string DamagedOriginName(absl::string_view id) {
  return absl::StrFormat(".shardkeep-damaged-%s", id);
}

std::string DraftName(absl::string_view file_name, absl::string_view id) {
  return absl::StrFormat("%s.%s", file_name, id);
}

bool IsDraftName(absl::string_view name) {
  return IdAfter(DraftName(kPinName, ""), name) || IdAfter(DraftName(kRetentionName, ""), name) ||
         IdAfter(DraftName(kContactName, ""), name) ||
         IdAfter(DraftName(kStartRecordName, ""), name);
}

std::string ScoreFileName(absl::string_view id, absl::string_view metric) {
  return absl::StrFormat("%s%s-%016x", kScorePrefix, id, Hash64(metric));
}

std::optional<std::string> ScoreFileId(absl::string_view name) {
  return IdAfter(kScorePrefix, name.substr(0, name.rfind('-')));
}

std::string ShardFileName(uint32_t rank, uint32_t index) {
  return absl::StrFormat("rank-%05d-%d.safetensors", rank, index);
}

std::optional<std::pair<uint32_t, uint32_t>> ParseShardFileName(absl::string_view name) {
  const std::vector<absl::string_view> words = absl::StrSplit(name, absl::ByAnyChar("-."));
  uint32_t rank = 0;
  uint32_t index = 0;
  const bool is_valid = words.size() == 4 && absl::SimpleAtoi(words[1], &rank) &&
                        absl::SimpleAtoi(words[2], &index) && name == ShardFileName(rank, index);
  return is_valid ? std::optional(std::pair(rank, index)) : std::nullopt;
}

bool IsShardFileName(absl::string_view name) { return ParseShardFileName(name).has_value(); }

bool BelongsInShardsFolder(absl::string_view name) {
  return IsShardFileName(name) || name == kDamagedName || name == kSideFilesName;
}

bool IsReservedKey(absl::string_view key) {
  return key == "__metadata__" || absl::StartsWith(key, "__shardkeep_");
}

std::string PerRankEntryName(absl::string_view name, uint32_t rank) {
  return absl::StrFormat("__shardkeep_rank_%d__.%s", rank, name);
}

}  // namespace shardkeep
