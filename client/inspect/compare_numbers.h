// Compares two arrays of any dtypes, element by element.
#ifndef SHARDKEEP_CLIENT_INSPECT_COMPARE_NUMBERS_H_
#define SHARDKEEP_CLIENT_INSPECT_COMPARE_NUMBERS_H_

#include "shardkeep/compare.h"
#include "shardkeep/dtype.h"

namespace shardkeep {

// False if the dtypes differ, and an element of either is not one real or complex number.
bool AreComparable(DType a, DType b);

// Adds the outcome for `count` elements of comparable dtypes to `result`.
void CompareNumbers(DType a_dtype, const char* a, DType b_dtype, const char* b, int64_t count,
                    ContentComparison& result);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_COMPARE_NUMBERS_H_
