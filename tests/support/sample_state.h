// A state with a little of everything that the format can hold.
#ifndef SHARDKEEP_TESTS_SUPPORT_SAMPLE_STATE_H_
#define SHARDKEEP_TESTS_SUPPORT_SAMPLE_STATE_H_

#include <string>
#include <vector>

#include "shardkeep/state.h"

namespace shardkeep {

// Returns one rank's part of the state, for a world size of 1 or 3. The checked-in fixtures hold
// this state, so it must never change.
State SampleState(int rank, int world_size);

// Returns one line for each leaf, with its name, type, tags and contents. The state's tensors must
// be dense and in host memory.
std::vector<std::string> LeavesAsText(const State& state);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_SAMPLE_STATE_H_
