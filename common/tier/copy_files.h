// Numbers and names the files of a checkpoint in the memory tier.
#ifndef SHARDKEEP_COMMON_TIER_COPY_FILES_H_
#define SHARDKEEP_COMMON_TIER_COPY_FILES_H_

#include <string>

#include "common/format/names.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

inline constexpr uint64_t kManifestNumber = UINT64_MAX;

// A node keeps this much of its budget for the small files that describe its copies.
inline constexpr uint64_t kNoteRoomBytes = 32 << 10;

inline uint64_t NumberOf(uint32_t rank, uint32_t index) { return uint64_t{rank} << 32 | index; }
inline uint64_t NumberOf(const v1::ShardFile& file) { return NumberOf(file.rank(), file.index()); }

// Returns the file's name without its folder.
inline std::string NameOfNumber(uint64_t number) {
  if (number == kManifestNumber) return std::string(kManifestName);
  return ShardFileName(number >> 32, static_cast<uint32_t>(number));
}

// Returns what every node records of a checkpoint. It is small whatever the job has attached.
inline v1::Commit NoteOf(v1::Commit commit) {
  commit.clear_metrics();
  commit.clear_attempt();
  commit.clear_divergence();
  return commit;
}

inline bool HasDiverged(const v1::Commit& commit) { return commit.has_clean() && !commit.clean(); }

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_TIER_COPY_FILES_H_
