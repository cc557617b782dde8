// Makes random identifiers that no other process will pick.
#ifndef SHARDKEEP_COMMON_BASE_RANDOM_ID_H_
#define SHARDKEEP_COMMON_BASE_RANDOM_ID_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace shardkeep {

// Returns a random number from the kernel, so that processes that were forked or seeded alike still
// get different numbers.
uint64_t RandomNumber();

// Returns a random id of 32 lower-case hexadecimal digits.
std::string RandomId();
bool IsId(absl::string_view text);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_RANDOM_ID_H_
