// Reads and writes fixed-width integers in the format's byte order.
#ifndef SHARDKEEP_COMMON_FORMAT_LITTLE_ENDIAN_H_
#define SHARDKEEP_COMMON_FORMAT_LITTLE_ENDIAN_H_

#include <bit>
#include <cstring>
#include <string>

namespace shardkeep {

static_assert(std::endian::native == std::endian::little,
              "Tensor bytes are stored as they are in memory, and the format is little-endian.");

template <typename Integer>
void AppendLittle(std::string& out, Integer number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

template <typename Integer>
Integer ReadLittle(const char* bytes) {
  Integer number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_LITTLE_ENDIAN_H_
