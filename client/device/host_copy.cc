#include "client/device/host_copy.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace shardkeep {
namespace {

// A transposition goes tile by tile, so that each cache line is used in full.
constexpr int64_t kTile = 64;

template <size_t kBytes>
void CopyShortRuns(StridedCopy copy) {
  const auto move = [](char* to, const char* from) { std::memcpy(to, from, kBytes); };
  const size_t densest =
      std::min_element(copy.axes.begin(), copy.axes.end(),
                       [](const auto& a, const auto& b) { return a.from_stride < b.from_stride; }) -
      copy.axes.begin();
  if (densest + 1 >= copy.axes.size()) return copy.ForEachRun(move);
  const StridedCopy::Axis inner = copy.RemoveAxis(copy.axes.size() - 1);
  const StridedCopy::Axis outer = copy.RemoveAxis(densest);
  copy.ForEachRun([&](char* to, const char* from) {
    for (int64_t i0 = 0; i0 < outer.count; i0 += kTile) {
      for (int64_t j0 = 0; j0 < inner.count; j0 += kTile) {
        for (int64_t i = i0; i < std::min(i0 + kTile, outer.count); ++i) {
          for (int64_t j = j0; j < std::min(j0 + kTile, inner.count); ++j) {
            move(to + i * outer.to_stride + j * inner.to_stride,
                 from + i * outer.from_stride + j * inner.from_stride);
          }
        }
      }
    }
  });
}

// Drops the low `count` bits, rounding to nearest with ties to even.
uint32_t RoundAway(uint32_t bits, uint32_t count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float number)
      : bits(std::isnan(number) ? 0x7fc0 : RoundAway(std::bit_cast<uint32_t>(number), 16)) {}
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

struct Float16 {
  // The difference between the exponent biases of float32 and float16, shifted to float32's
  // exponent field.
  static constexpr uint32_t kRebias = (127 - 15) << 23;
  static constexpr uint32_t kInfinity = 0x7c00;

  Float16() = default;
  explicit Float16(float number) {
    const float size = std::fabs(number);
    uint32_t rest = 0x7e00;  // NaN
    if (size < 0x1p-14F) {
      // A subnormal is stored as a multiple of the smallest step, 2^-24.
      rest = std::lrint(size * 0x1p24F);
    } else if (!std::isnan(size)) {
      rest = std::min(RoundAway(std::bit_cast<uint32_t>(size) - kRebias, 13), kInfinity);
    }
    bits = (std::signbit(number) ? 0x8000 : 0) | rest;
  }
  explicit operator float() const {
    const uint32_t rest = bits & 0x7fff;
    const float size =
        rest < 0x400
            ? static_cast<float>(rest) * 0x1p-24F
            : std::bit_cast<float>((rest << 13) + (rest >= kInfinity ? 2 * kRebias : kRebias));
    return (bits & 0x8000) != 0 ? -size : size;
  }

  uint16_t bits;
};

template <typename Real>
auto Widen(Real number) {
  if constexpr (std::is_floating_point_v<Real>) {
    return number;
  } else {
    return static_cast<float>(number);
  }
}

template <typename To, typename From>
uint64_t CastRuns(const StridedCopy& copy) {
  uint64_t overflows = 0;
  copy.ForEachRun([&](char* to, const char* from) {
    for (int64_t i = 0; i < copy.run; ++i) {
      From stored;
      std::memcpy(&stored, from + i * sizeof stored, sizeof stored);
      const auto number = Widen(stored);
      const To cast(static_cast<decltype(Widen(To()))>(number));
      overflows += std::isinf(Widen(cast)) && !std::isinf(number);
      std::memcpy(to + i * sizeof cast, &cast, sizeof cast);
    }
  });
  return overflows;
}

template <typename Visit>
uint64_t WithType(DType dtype, const Visit& visit) {
  if (dtype == DType::kFloat64) return visit(double());
  if (dtype == DType::kFloat32) return visit(float());
  return dtype == DType::kFloat16 ? visit(Float16()) : visit(BFloat16());
}

}  // namespace

void HostCopy(const View& to, const View& from) {
  const StridedCopy copy = PlanCopy(to, from);
  switch (const size_t bytes = copy.run_bytes()) {
    case 1:
      return CopyShortRuns<1>(copy);
    case 2:
      return CopyShortRuns<2>(copy);
    case 4:
      return CopyShortRuns<4>(copy);
    case 8:
      return CopyShortRuns<8>(copy);
    default:
      return copy.ForEachRun([bytes](char* out, const char* in) { std::memcpy(out, in, bytes); });
  }
}

void HostCopyPastCache(const View& to, const View& from) {
#ifdef __SSE2__
  constexpr size_t kLineBytes = 64;
  const StridedCopy copy = PlanCopy(to, from);
  const size_t bytes = copy.run_bytes();
  if (bytes < 8 * kLineBytes) return HostCopy(to, from);
  copy.ForEachRun([bytes](char* out, const char* in) {
    size_t at = -reinterpret_cast<uintptr_t>(out) % kLineBytes;
    std::memcpy(out, in, at);
    for (; at + kLineBytes <= bytes; at += kLineBytes) {
#pragma GCC unroll 4
      for (size_t i = 0; i < kLineBytes; i += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(out + at + i),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + at + i)));
      }
    }
    std::memcpy(out + at, in + at, bytes - at);
  });
  _mm_sfence();
#else
  HostCopy(to, from);
#endif
}

uint64_t HostCast(const View& to, DType to_dtype, const View& from, DType from_dtype) {
  const StridedCopy copy = PlanCopy(to, from);
  return WithType(to_dtype, [&](auto to_type) {
    return WithType(from_dtype, [&](auto from_type) {
      return CastRuns<decltype(to_type), decltype(from_type)>(copy);
    });
  });
}

}  // namespace shardkeep
