// The stated limits on input. docs/limits.md repeats them for users.
#ifndef SHARDKEEP_COMMON_BASE_LIMITS_H_
#define SHARDKEEP_COMMON_BASE_LIMITS_H_

#include <cstddef>
#include <cstdint>

namespace shardkeep {

inline constexpr uint32_t kMaxWorldSize = 1U << 18;
inline constexpr size_t kMaxLeaves = 1U << 21;
inline constexpr size_t kMaxDimensions = 64;
inline constexpr size_t kMaxNesting = 64;
// A leaf's flattened key, with the tags along its path.
inline constexpr size_t kMaxKeyBytes = 4096;
// The name of a job, a launch, a host or a metric.
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr size_t kMaxPathBytes = 3900;
inline constexpr size_t kMaxMetrics = 256;
// Of one tensor, and of one file. Sums of a few such sizes fit in 64 bits.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 58;
inline constexpr size_t kMaxValueBytes = size_t{1} << 30;
// Of one tensor on one rank.
inline constexpr size_t kMaxBoxesPerRank = 1U << 16;
// Summed over the layouts of a plan, and over the groups of a checkpoint.
inline constexpr size_t kMaxBoxes = 1U << 26;
// Meetings of a stored box with a wanted one, counted once for tensors that are laid out alike.
inline constexpr size_t kMaxPiecesPerRank = 1U << 22;
inline constexpr size_t kMaxTablesPerRank = 64;
inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;
inline constexpr size_t kMaxManifestBytes = size_t{1} << 30;
// The memory that a request, and a plan, table or manifest, takes once it is parsed.
inline constexpr size_t kMaxParsedRequestBytes = kMaxMessageBytes + (size_t{32} << 20);
inline constexpr size_t kMaxParsedBytes = size_t{2} << 30;
// All local plans and tables of one attempt, and likewise all its finished plans.
inline constexpr size_t kMaxPlanBytes = size_t{2} << 30;
// The safetensors library refuses a longer header.
inline constexpr size_t kMaxHeaderBytes = 100'000'000;
// What one rank gives to a collective, and what all ranks together get from it.
inline constexpr size_t kMaxContributionBytes = size_t{16} << 20;
inline constexpr size_t kMaxCollectiveBytes = size_t{1} << 30;
// Micro-batches of one batch.
inline constexpr size_t kMaxChunks = 1U << 20;
// A rank's account of its failure is cut to this.
inline constexpr size_t kMaxCauseBytes = size_t{16} << 10;

inline constexpr size_t kMaxOpenAttemptsPerLaunch = 16;
inline constexpr size_t kMaxOpenAttemptsPerJob = 128;
inline constexpr size_t kMaxOpenAttempts = 1024;
// The requested saves of one launch that the ranks and the coordinator remember.
inline constexpr size_t kMaxDueTicks = 16;
inline constexpr size_t kMaxScannedFolders = 1'000'000;

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_LIMITS_H_
