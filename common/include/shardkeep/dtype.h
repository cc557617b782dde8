// The element types of tensors: all of PyTorch's.
#ifndef SHARDKEEP_DTYPE_H_
#define SHARDKEEP_DTYPE_H_

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace shardkeep {

// New types are added at the end. Checkpoints store the names, not these numbers.
enum class DType : uint8_t {
  kFloat64,
  kFloat32,
  kFloat16,
  kBFloat16,
  kComplex128,
  kComplex64,
  kComplex32,
  kBComplex32,
  kBool,
  kInt64,
  kInt32,
  kInt16,
  kInt8,
  kUInt64,
  kUInt32,
  kUInt16,
  kUInt8,
  kFloat8E4M3Fn,
  kFloat8E4M3Fnuz,
  kFloat8E5M2,
  kFloat8E5M2Fnuz,
  kFloat8E5M3Fnu,
  kFloat8E8M0Fnu,
  kFloat4E2M1FnX2,
  kQInt32,
  kQInt8,
  kQUInt8,
  kQUInt4x2,
  kQUInt2x4,
  kBits16,
  kBits8,
  kBits4x2,
  kBits2x4,
  kBits1x8,
  kInt1,
  kInt2,
  kInt3,
  kInt4,
  kInt5,
  kInt6,
  kInt7,
  kUInt1,
  kUInt2,
  kUInt3,
  kUInt4,
  kUInt5,
  kUInt6,
  kUInt7,
};

// Returns PyTorch's name for `dtype` without "torch.", such as "bfloat16".
absl::string_view DTypeName(DType dtype);
std::optional<DType> DTypeFromName(absl::string_view name);

// Returns the bytes that one element takes in memory, which is 1 for the types narrower than a
// byte.
int64_t ElementBytes(DType dtype);

}  // namespace shardkeep

#endif  // SHARDKEEP_DTYPE_H_
