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

// `bytes` are whole elements, at any address. The two parts of a complex number count apart.
// A dtype that has no such numbers costs nothing.
NonFinite CountNonFinite(DType dtype, absl::string_view bytes);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_NON_FINITE_H_
