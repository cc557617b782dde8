// Stores and prints sets of ranks as ranges.
#ifndef SHARDKEEP_COMMON_FORMAT_RANK_RANGES_H_
#define SHARDKEEP_COMMON_FORMAT_RANK_RANGES_H_

#include <string>
#include <vector>

#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// `ranks` may be in any order and may repeat.
v1::RankRanges ToRanges(std::vector<uint32_t> ranks);

// Returns true if the ranges ascend, do not overlap, and stay below `world_size`.
bool ValidRanges(const v1::RankRanges& ranges, uint32_t world_size);

// The following functions require valid ranges.
std::vector<int> Expand(const v1::RankRanges& ranges);
// Returns a text such as "0-3, 8". After 32 ranges, it gives only the number of ranks left out.
std::string FormatRanges(const v1::RankRanges& ranges);
// Returns a text such as "rank 3" or "ranks 0-3, 8".
std::string NameRanks(std::vector<uint32_t> ranks);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_RANK_RANGES_H_
