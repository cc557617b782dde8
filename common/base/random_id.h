// Names that no other process will pick.
#ifndef SHARDKEEP_COMMON_BASE_RANDOM_ID_H_
#define SHARDKEEP_COMMON_BASE_RANDOM_ID_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace shardkeep {

// From the kernel, so that forked and identically seeded processes differ.
uint64_t RandomNumber();

// 32 lower-case hexadecimal digits.
std::string RandomId();
bool IsId(absl::string_view text);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_RANDOM_ID_H_
