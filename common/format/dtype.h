// What the file format and the planners know about dtypes.
#ifndef SHARDKEEP_COMMON_FORMAT_DTYPE_H_
#define SHARDKEEP_COMMON_FORMAT_DTYPE_H_

#include "shardkeep/dtype.h"

namespace shardkeep {

// Returns false for a number that is not a member of the enum.
bool IsKnown(DType dtype);

// Returns the dtype's name in a safetensors header, or an empty string for the dtypes that shard
// files store as U8.
absl::string_view SafetensorsName(DType dtype);
std::optional<DType> DTypeFromSafetensorsName(absl::string_view name);

// Returns true if a load can convert between `dtype` and the other castable dtypes.
bool IsCastable(DType dtype);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_DTYPE_H_
