// Counts the NaNs and the infinities in the bytes of a tensor.
#ifndef SHARDKEEP_COMMON_FORMAT_NON_FINITE_H_
#define SHARDKEEP_COMMON_FORMAT_NON_FINITE_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "shardkeep/dtype.h"

namespace shardkeep {

struct NonFinite {
  uint64_t nans = 0;
  uint64_t infinities = 0;

  bool any() const { return nans > 0 || infinities > 0; }
  friend bool operator==(const NonFinite&, const NonFinite&) = default;
};

// `bytes` must hold whole elements, and need not be aligned. The two parts of a complex number are
// counted separately. For a dtype that has no NaN and no infinity, the bytes are not read.
NonFinite CountNonFinite(DType dtype, absl::string_view bytes);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_NON_FINITE_H_
