// The object back end, on a bucket in memory and on a real server.
#ifndef SHARDKEEP_TESTS_STORE_OBJECT_BACK_ENDS_H_
#define SHARDKEEP_TESTS_STORE_OBJECT_BACK_ENDS_H_

#include <memory>
#include <string>

#include "tests/store/back_end.h"

namespace shardkeep {

// `is_lax` has the meaning that it has in MemoryBucket.
std::unique_ptr<SimulatedBackEnd> NewMemoryObjectBackEnd(bool is_lax);

// Works in a new folder under `url`, with the settings of the environment.
std::unique_ptr<BackEnd> NewServerBackEnd(const std::string& url);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_STORE_OBJECT_BACK_ENDS_H_
