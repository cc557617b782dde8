// The checksums and fingerprints of the format and the protocol.
#ifndef SHARDKEEP_COMMON_FORMAT_CHECKSUM_H_
#define SHARDKEEP_COMMON_FORMAT_CHECKSUM_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace shardkeep {

// CRC32C (Castagnoli) of at most 1 GiB.
uint32_t Crc32c(absl::string_view bytes);

// XXH3, 64 bits, seed 0.
uint64_t Hash64(absl::string_view bytes);

// XXH3, 128 bits, seed 0, in xxHash's canonical (big-endian) form: 16 bytes.
std::string Fingerprint(absl::string_view bytes);
inline constexpr size_t kFingerprintBytes = 16;

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_CHECKSUM_H_
