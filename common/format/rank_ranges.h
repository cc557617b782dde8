// Sets of ranks, kept and printed as ranges.
#ifndef SHARDKEEP_COMMON_FORMAT_RANK_RANGES_H_
#define SHARDKEEP_COMMON_FORMAT_RANK_RANGES_H_

#include <string>
#include <vector>

#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// `ranks` may be in any order and may repeat.
v1::RankRanges ToRanges(std::vector<uint32_t> ranks);

// True if the ranges ascend, do not overlap, and stay below `world_size`.
bool ValidRanges(const v1::RankRanges& ranges, uint32_t world_size);

// The following take valid ranges.
std::vector<int> Expand(const v1::RankRanges& ranges);
// "0-3, 8". Past 32 ranges it gives the number of ranks left out.
std::string FormatRanges(const v1::RankRanges& ranges);
// "rank 3", "ranks 0-3, 8"
std::string NameRanks(std::vector<uint32_t> ranks);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_RANK_RANGES_H_
