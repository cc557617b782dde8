#include "common/format/checksum.h"

#include <isa-l/crc.h>
#include <xxhash.h>

namespace shardkeep {

uint32_t Crc32c(absl::string_view bytes) {
  // ISA-L leaves the final inversion to its caller, and does not write to the buffer.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U);
}

uint64_t Hash64(absl::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string Fingerprint(absl::string_view bytes) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes.data(), bytes.size()));
  return {reinterpret_cast<const char*>(canonical.digest), sizeof canonical.digest};
}

}  // namespace shardkeep
