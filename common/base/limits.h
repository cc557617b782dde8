// The stated limits on input. docs/reference/limits.md repeats them for users.
#ifndef SHARDKEEP_COMMON_BASE_LIMITS_H_
#define SHARDKEEP_COMMON_BASE_LIMITS_H_

#include <cstddef>
#include <cstdint>

namespace shardkeep {

inline constexpr uint32_t kMaxWorldSize = 1U << 18;
inline constexpr size_t kMaxLeaves = 1U << 21;
inline constexpr size_t kMaxDimensions = 64;
inline constexpr size_t kMaxNesting = 64;
// The most bytes in a leaf's flattened key together with the tags along its path.
inline constexpr size_t kMaxKeyBytes = 4096;
// The most bytes in the name of a job, a launch, a host or a metric.
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr size_t kMaxPathBytes = 3900;
inline constexpr size_t kMaxMetrics = 256;
// The most side files of one checkpoint, the most bytes in all of them, and the longest name. The
// name leaves room for the suffix of a draft.
inline constexpr size_t kMaxSideFiles = 256;
inline constexpr size_t kMaxSideFileBytes = size_t{256} << 20;
inline constexpr size_t kMaxSideFileNameBytes = 200;
// The most bytes in one tensor, and in one file. The sum of a few such sizes still fits in 64 bits.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 58;
inline constexpr size_t kMaxValueBytes = size_t{1} << 30;
// The most boxes that one rank may have of one tensor.
inline constexpr size_t kMaxBoxesPerRank = 1U << 16;
// The most boxes in all the layouts of a plan together, and in all the groups of a checkpoint.
inline constexpr size_t kMaxBoxes = 1U << 26;
// The most pieces that one rank may read in a load. A piece is the intersection of a stored box
// with a wanted box. Tensors with the same layout share their pieces, which are counted once.
inline constexpr size_t kMaxPiecesPerRank = 1U << 22;
inline constexpr size_t kMaxTablesPerRank = 64;
inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;
inline constexpr size_t kMaxManifestBytes = size_t{1} << 30;
// The most memory that a message may take once it is parsed. The first limit is for a request, and
// the second is for a plan, a table or a manifest.
inline constexpr size_t kMaxParsedRequestBytes = kMaxMessageBytes + (size_t{32} << 20);
inline constexpr size_t kMaxParsedBytes = size_t{2} << 30;
// The most bytes in all the local plans and tables of one attempt. The same limit applies
// separately to all the attempt's finished plans.
inline constexpr size_t kMaxPlanBytes = size_t{2} << 30;
// The longest header of a safetensors file. The safetensors library refuses a longer header.
inline constexpr size_t kMaxHeaderBytes = 100'000'000;
// The most bytes that one rank may give to a collective, and the most that all ranks together may
// receive from it.
inline constexpr size_t kMaxContributionBytes = size_t{16} << 20;
inline constexpr size_t kMaxCollectiveBytes = size_t{1} << 30;
// The most micro-batches into which one batch may be split.
inline constexpr size_t kMaxChunks = 1U << 20;
// A rank's description of its own failure is truncated to this many bytes.
inline constexpr size_t kMaxCauseBytes = size_t{16} << 10;

inline constexpr size_t kMaxOpenAttemptsPerLaunch = 16;
inline constexpr size_t kMaxOpenAttemptsPerJob = 128;
inline constexpr size_t kMaxOpenAttempts = 1024;
// The most requested saves that the ranks and the coordinator remember for one launch.
inline constexpr size_t kMaxDueTicks = 16;
inline constexpr size_t kMaxScannedFolders = 1'000'000;

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_LIMITS_H_
