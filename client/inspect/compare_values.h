// Compares two stored values: the leaves of a state that are not tensors.
#ifndef SHARDKEEP_CLIENT_INSPECT_COMPARE_VALUES_H_
#define SHARDKEEP_CLIENT_INSPECT_COMPARE_VALUES_H_

#include "shardkeep/compare.h"
#include "shardkeep/state.h"

namespace shardkeep {

// Adds the outcome to `result`, as one element. Values of different types or tags differ, and the
// order within a mapping or a Python set does not count.
void CompareValues(const State& a, const State& b, ContentComparison& result);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_COMPARE_VALUES_H_
