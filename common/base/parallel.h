// Runs independent blocking calls at the same time.
#ifndef SHARDKEEP_COMMON_BASE_PARALLEL_H_
#define SHARDKEEP_COMMON_BASE_PARALLEL_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace shardkeep {

// Calls `work` for each index below `count`, on at most `threads` threads, of which the caller's is
// one. After an error it starts no more calls, and returns that error.
absl::Status ParallelFor(int threads, size_t count, absl::FunctionRef<absl::Status(size_t)> work);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_PARALLEL_H_
