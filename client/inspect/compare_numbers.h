// Compares two arrays of any dtypes, element by element.
#ifndef SHARDKEEP_CLIENT_INSPECT_COMPARE_NUMBERS_H_
#define SHARDKEEP_CLIENT_INSPECT_COMPARE_NUMBERS_H_

#include "shardkeep/compare.h"
#include "shardkeep/dtype.h"

namespace shardkeep {

// Returns true if the dtypes are equal, or if an element of each is one plain real or complex
// number.
bool AreComparable(DType a, DType b);

// Compares `count` elements and adds the outcome to `result`. The dtypes must be comparable.
void CompareNumbers(DType a_dtype, const char* a, DType b_dtype, const char* b, int64_t count,
                    ContentComparison& result);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_COMPARE_NUMBERS_H_
