// Compares two stored values. Values are the leaves of a state that are not tensors.
#ifndef SHARDKEEP_CLIENT_INSPECT_COMPARE_VALUES_H_
#define SHARDKEEP_CLIENT_INSPECT_COMPARE_VALUES_H_

#include "shardkeep/compare.h"
#include "shardkeep/state.h"

namespace shardkeep {

// Adds the outcome to `result` as one element. Values with different types or tags count as
// different. The order within a mapping or a Python set is ignored.
void CompareValues(const State& a, const State& b, ContentComparison& result);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_COMPARE_VALUES_H_
