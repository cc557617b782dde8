// What the file format and the planners know about dtypes.
#ifndef SHARDKEEP_COMMON_FORMAT_DTYPE_H_
#define SHARDKEEP_COMMON_FORMAT_DTYPE_H_

#include "shardkeep/dtype.h"

namespace shardkeep {

// False for a number that is not in the enum.
bool IsKnown(DType dtype);

// Empty for the dtypes that shard files store as U8.
absl::string_view SafetensorsName(DType dtype);
std::optional<DType> DTypeFromSafetensorsName(absl::string_view name);

// A load converts between any two such dtypes.
bool IsCastable(DType dtype);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_DTYPE_H_
