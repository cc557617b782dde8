// Turns the stored elements of any dtype into the numbers that they stand for.
#ifndef SHARDKEEP_CLIENT_INSPECT_DECODE_NUMBERS_H_
#define SHARDKEEP_CLIENT_INSPECT_DECODE_NUMBERS_H_

#include "shardkeep/dtype.h"

namespace shardkeep {

// Returns 2 for the complex dtypes and for `float4_e2m1fn_x2`, 0 for the dtypes that are only bits
// or packed codes, and 1 for the others.
int NumbersInElement(DType dtype);

// Writes the numbers of `count` elements to `out`. Every result is exact, except that a double
// rounds a 64-bit integer above 2^53.
void DecodeNumbers(DType dtype, const char* data, int64_t count, double* out);
void DecodeNumbers(DType dtype, const char* data, int64_t count, long double* out);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_DECODE_NUMBERS_H_
