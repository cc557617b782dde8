// A state with a little of everything that the format can hold.
#ifndef SHARDKEEP_TESTS_SUPPORT_SAMPLE_STATE_H_
#define SHARDKEEP_TESTS_SUPPORT_SAMPLE_STATE_H_

#include <string>
#include <vector>

#include "shardkeep/state.h"

namespace shardkeep {

// One rank's part, for a world of 1 or 3. The checked-in fixtures hold it, so it must never change.
State SampleState(int rank, int world_size);

// Names, types, tags and contents, one line for each leaf. Its tensors are dense and in host
// memory.
std::vector<std::string> LeavesAsText(const State& state);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_SAMPLE_STATE_H_
