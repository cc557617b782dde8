#include "common/format/dtype.h"

#include <array>

namespace shardkeep {
namespace {

struct Info {
  DType dtype;
  absl::string_view name;
  int64_t bytes;
  absl::string_view safetensors_name;
};

constexpr auto kInfos = std::to_array<Info>({
    {DType::kFloat64, "float64", 8, "F64"},
    {DType::kFloat32, "float32", 4, "F32"},
    {DType::kFloat16, "float16", 2, "F16"},
    {DType::kBFloat16, "bfloat16", 2, "BF16"},
    {DType::kComplex128, "complex128", 16, ""},
    {DType::kComplex64, "complex64", 8, "C64"},
    {DType::kComplex32, "complex32", 4, ""},
    {DType::kBComplex32, "bcomplex32", 4, ""},
    {DType::kBool, "bool", 1, "BOOL"},
    {DType::kInt64, "int64", 8, "I64"},
    {DType::kInt32, "int32", 4, "I32"},
    {DType::kInt16, "int16", 2, "I16"},
    {DType::kInt8, "int8", 1, "I8"},
    {DType::kUInt64, "uint64", 8, "U64"},
    {DType::kUInt32, "uint32", 4, "U32"},
    {DType::kUInt16, "uint16", 2, "U16"},
    {DType::kUInt8, "uint8", 1, "U8"},
    {DType::kFloat8E4M3Fn, "float8_e4m3fn", 1, "F8_E4M3"},
    {DType::kFloat8E4M3Fnuz, "float8_e4m3fnuz", 1, "F8_E4M3FNUZ"},
    {DType::kFloat8E5M2, "float8_e5m2", 1, "F8_E5M2"},
    {DType::kFloat8E5M2Fnuz, "float8_e5m2fnuz", 1, "F8_E5M2FNUZ"},
    {DType::kFloat8E5M3Fnu, "float8_e5m3fnu", 1, ""},
    {DType::kFloat8E8M0Fnu, "float8_e8m0fnu", 1, ""},
    {DType::kFloat4E2M1FnX2, "float4_e2m1fn_x2", 1, ""},
    {DType::kQInt32, "qint32", 4, ""},
    {DType::kQInt8, "qint8", 1, ""},
    {DType::kQUInt8, "quint8", 1, ""},
    {DType::kQUInt4x2, "quint4x2", 1, ""},
    {DType::kQUInt2x4, "quint2x4", 1, ""},
    {DType::kBits16, "bits16", 2, ""},
    {DType::kBits8, "bits8", 1, ""},
    {DType::kBits4x2, "bits4x2", 1, ""},
    {DType::kBits2x4, "bits2x4", 1, ""},
    {DType::kBits1x8, "bits1x8", 1, ""},
    {DType::kInt1, "int1", 1, ""},
    {DType::kInt2, "int2", 1, ""},
    {DType::kInt3, "int3", 1, ""},
    {DType::kInt4, "int4", 1, ""},
    {DType::kInt5, "int5", 1, ""},
    {DType::kInt6, "int6", 1, ""},
    {DType::kInt7, "int7", 1, ""},
    {DType::kUInt1, "uint1", 1, ""},
    {DType::kUInt2, "uint2", 1, ""},
    {DType::kUInt3, "uint3", 1, ""},
    {DType::kUInt4, "uint4", 1, ""},
    {DType::kUInt5, "uint5", 1, ""},
    {DType::kUInt6, "uint6", 1, ""},
    {DType::kUInt7, "uint7", 1, ""},
});

constexpr bool InEnumOrder() {
  for (size_t i = 0; i < kInfos.size(); ++i) {
    if (static_cast<size_t>(kInfos[i].dtype) != i) return false;
  }
  return true;
}
static_assert(InEnumOrder());

const Info& InfoOf(DType dtype) { return kInfos.at(static_cast<size_t>(dtype)); }

std::optional<DType> Find(absl::string_view Info::*field, absl::string_view name) {
  for (const Info& info : kInfos) {
    if (!name.empty() && info.*field == name) return info.dtype;
  }
  return std::nullopt;
}

}  // namespace

absl::string_view DTypeName(DType dtype) { return InfoOf(dtype).name; }

std::optional<DType> DTypeFromName(absl::string_view name) { return Find(&Info::name, name); }

int64_t ElementBytes(DType dtype) { return InfoOf(dtype).bytes; }

bool IsKnown(DType dtype) { return static_cast<size_t>(dtype) < kInfos.size(); }

absl::string_view SafetensorsName(DType dtype) { return InfoOf(dtype).safetensors_name; }

std::optional<DType> DTypeFromSafetensorsName(absl::string_view name) {
  // Shard files do not use these two names, because not every reader knows them, but other programs
  // write them.
  if (name == "F8_E8M0") return DType::kFloat8E8M0Fnu;
  if (name == "F4") return DType::kFloat4E2M1FnX2;
  return Find(&Info::safetensors_name, name);
}

bool IsCastable(DType dtype) {
  return dtype == DType::kFloat64 || dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
         dtype == DType::kBFloat16;
}

}  // namespace shardkeep
