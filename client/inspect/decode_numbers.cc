#include "client/inspect/decode_numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "client/device/host_copy.h"
#include "common/base/status.h"
#include "common/format/little_endian.h"

namespace shardkeep {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64);

// A floating-point format of one byte or less. Its sign bit, if it has one, is above the exponent.
struct SmallFloat {
  // Which codes are not finite numbers.
  enum class Specials { kNone, kIeee, kAllOnesIsNan, kNegativeZeroIsNan };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  double Decode(int code) const {
    const int sign_bit = 1 << (exponent_bits + mantissa_bits);
    const int exponent = code % sign_bit >> mantissa_bits;
    const int mantissa = code % (1 << mantissa_bits);
    const double sign = (code & sign_bit) != 0 ? -1 : 1;
    if (specials == Specials::kAllOnesIsNan && code % sign_bit == sign_bit - 1) return NAN;
    if (specials == Specials::kNegativeZeroIsNan && code == sign_bit) return NAN;
    if (specials == Specials::kIeee && exponent == (1 << exponent_bits) - 1) {
      return mantissa == 0 ? sign * HUGE_VAL : NAN;
    }
    // A format with no mantissa has only powers of two, and so no zero.
    const bool subnormal = exponent == 0 && mantissa_bits > 0;
    return sign * std::ldexp(subnormal ? 2 * mantissa : (1 << mantissa_bits) + mantissa,
                             exponent - bias - mantissa_bits);
  }
};

using ByteTable = std::array<double, 256>;

// Returns a table of the number that each byte stands for, or null if the dtype is not a small
// float. For the 4-bit dtype, the table gives the number in the byte's lower half.
const ByteTable* SmallFloatTable(DType dtype) {
  using Specials = SmallFloat::Specials;
  static constexpr auto kFormats = std::to_array<std::pair<DType, SmallFloat>>({
      {DType::kFloat8E4M3Fn, {4, 3, 7, Specials::kAllOnesIsNan}},
      {DType::kFloat8E4M3Fnuz, {4, 3, 8, Specials::kNegativeZeroIsNan}},
      {DType::kFloat8E5M2, {5, 2, 15, Specials::kIeee}},
      {DType::kFloat8E5M2Fnuz, {5, 2, 16, Specials::kNegativeZeroIsNan}},
      {DType::kFloat8E5M3Fnu, {5, 3, 15, Specials::kAllOnesIsNan}},
      {DType::kFloat8E8M0Fnu, {8, 0, 127, Specials::kAllOnesIsNan}},
      {DType::kFloat4E2M1FnX2, {2, 1, 1, Specials::kNone}},
  });
  static const auto tables = [] {
    std::array<ByteTable, kFormats.size()> made{};
    for (size_t i = 0; i < made.size(); ++i) {
      for (int code = 0; code < 256; ++code) made[i][code] = kFormats[i].second.Decode(code);
    }
    return made;
  }();
  for (size_t i = 0; i < tables.size(); ++i) {
    if (kFormats[i].first == dtype) return &tables[i];
  }
  return nullptr;
}

// Returns a table of the number that each float16 or bfloat16 code stands for. A lookup is faster
// than a cast.
const std::vector<float>& HalfTable(DType dtype) {
  const auto make = [](DType half) {
    std::vector<uint16_t> codes(1 << 16);
    std::iota(codes.begin(), codes.end(), 0);
    std::vector<float> numbers(codes.size());
    const Dims sizes = {std::ssize(codes)};
    HostCast(View::Dense(reinterpret_cast<char*>(numbers.data()), sizes, sizeof(float)),
             DType::kFloat32,
             View::Dense(reinterpret_cast<char*>(codes.data()), sizes, sizeof(uint16_t)), half);
    return numbers;
  };
  static const std::array tables = {make(DType::kFloat16), make(DType::kBFloat16)};
  return tables[dtype == DType::kFloat16 ? 0 : 1];
}

// Returns the dtype of a complex number's two parts. Any other dtype is returned unchanged.
DType RealDType(DType dtype) {
  if (dtype == DType::kComplex128) return DType::kFloat64;
  if (dtype == DType::kComplex64) return DType::kFloat32;
  if (dtype == DType::kComplex32) return DType::kFloat16;
  return dtype == DType::kBComplex32 ? DType::kBFloat16 : dtype;
}

template <typename Stored, typename Real>
void ConvertNumbers(const char* data, int64_t count, Real* out) {
  for (int64_t i = 0; i < count; ++i) {
    Stored number;
    std::memcpy(&number, data + i * sizeof number, sizeof number);
    out[i] = static_cast<Real>(number);
  }
}

// An integer dtype that is narrower than a byte takes a whole byte.
void DecodeIntegers(DType dtype, const char* data, int64_t count, double* out) {
  const absl::string_view name = DTypeName(dtype);
  const bool is_signed = name.find("uint") == absl::string_view::npos;
  SK_CHECK(name.find("int") != absl::string_view::npos);
  auto* convert = is_signed ? ConvertNumbers<int8_t, double> : ConvertNumbers<uint8_t, double>;
  if (ElementBytes(dtype) == 2) {
    convert = is_signed ? ConvertNumbers<int16_t, double> : ConvertNumbers<uint16_t, double>;
  } else if (ElementBytes(dtype) == 4) {
    convert = is_signed ? ConvertNumbers<int32_t, double> : ConvertNumbers<uint32_t, double>;
  } else if (ElementBytes(dtype) == 8) {
    convert = is_signed ? ConvertNumbers<int64_t, double> : ConvertNumbers<uint64_t, double>;
  }
  convert(data, count, out);
}

}  // namespace

int NumbersInElement(DType dtype) {
  if (RealDType(dtype) != dtype || dtype == DType::kFloat4E2M1FnX2) return 2;
  return dtype >= DType::kQUInt4x2 && dtype <= DType::kBits1x8 ? 0 : 1;
}

void DecodeNumbers(DType dtype, const char* data, int64_t count, double* out) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(data);
  const DType real = RealDType(dtype);
  const int64_t numbers = count * NumbersInElement(dtype);
  if (real == DType::kFloat64) {
    ConvertNumbers<double>(data, numbers, out);
  } else if (real == DType::kFloat32) {
    ConvertNumbers<float>(data, numbers, out);
  } else if (real == DType::kFloat16 || real == DType::kBFloat16) {
    const float* table = HalfTable(real).data();
    for (int64_t i = 0; i < numbers; ++i) out[i] = table[ReadLittle<uint16_t>(data + 2 * i)];
  } else if (dtype == DType::kBool) {
    std::transform(bytes, bytes + count, out, [](uint8_t byte) { return byte != 0 ? 1 : 0; });
  } else if (const ByteTable* table = SmallFloatTable(dtype)) {
    for (int64_t i = 0; i < count; ++i) {
      *out++ = (*table)[bytes[i]];
      if (dtype == DType::kFloat4E2M1FnX2) *out++ = (*table)[bytes[i] >> 4];
    }
  } else {
    DecodeIntegers(dtype, data, count, out);
  }
}

void DecodeNumbers(DType dtype, const char* data, int64_t count, long double* out) {
  if (dtype == DType::kInt64) return ConvertNumbers<int64_t>(data, count, out);
  if (dtype == DType::kUInt64) return ConvertNumbers<uint64_t>(data, count, out);
  std::vector<double> numbers(count * NumbersInElement(dtype));
  DecodeNumbers(dtype, data, count, numbers.data());
  std::copy(numbers.begin(), numbers.end(), out);
}

}  // namespace shardkeep
