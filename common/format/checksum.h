// The checksums and fingerprints of the format and the protocol.
#ifndef SHARDKEEP_COMMON_FORMAT_CHECKSUM_H_
#define SHARDKEEP_COMMON_FORMAT_CHECKSUM_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace shardkeep {

// Returns the CRC32C (Castagnoli) of `bytes`, which must be at most 1 GiB long.
uint32_t Crc32c(absl::string_view bytes);

// Returns the 64-bit XXH3 hash with seed 0.
uint64_t Hash64(absl::string_view bytes);

// Returns the 128-bit XXH3 hash with seed 0, as 16 bytes in xxHash's canonical (big-endian) form.
std::string Fingerprint(absl::string_view bytes);
inline constexpr size_t kFingerprintBytes = 16;

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_CHECKSUM_H_
