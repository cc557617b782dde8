// The seeds of a property test.
#ifndef SHARDKEEP_TESTS_SUPPORT_SEEDS_H_
#define SHARDKEEP_TESTS_SUPPORT_SEEDS_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <string>

namespace shardkeep {

// Runs `test(seed)` for `count` seeds from 1, and stops at the first that fails or throws.
// SHARDKEEP_SEED sets the first seed, and SHARDKEEP_ROUNDS the count. Returns how many passed.
template <typename Test>
uint64_t ForEachSeed(uint64_t count, const Test& test) {
  const auto setting = [](const char* name, uint64_t usual) -> uint64_t {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoull(text) : usual;
  };
  const uint64_t first = setting("SHARDKEEP_SEED", 1);
  count = setting("SHARDKEEP_ROUNDS", count);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE("replay with SHARDKEEP_SEED=" + std::to_string(seed) + " SHARDKEEP_ROUNDS=1");
    try {
      test(seed);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    if (testing::Test::HasFailure()) return seed - first;
  }
  return count;
}

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_SEEDS_H_
