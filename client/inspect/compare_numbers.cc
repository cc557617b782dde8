#include "client/inspect/compare_numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "client/inspect/decode_numbers.h"

namespace shardkeep {
namespace {

// A batch is small enough for the decoded numbers of both sides to stay in the processor's cache.
constexpr int64_t kBatchElements = 1024;

template <typename Real>
struct Tally {
  uint64_t differing = 0;
  uint64_t non_finite = 0;
  Real largest = 0;
};

template <typename Real>
bool SameNumber(Real a, Real b) {
  return a == b || (std::isnan(a) && std::isnan(b));
}

template <typename Real>
void TallyReals(const Real* a, const Real* b, int64_t count, Tally<Real>& total) {
  Tally<Real> tally = total;
  for (int64_t i = 0; i < count; ++i) {
    const Real distance = std::abs(a[i] - b[i]);
    if (std::isfinite(distance) || (std::isfinite(a[i]) && std::isfinite(b[i]))) {
      tally.differing += distance > 0;
      tally.largest = std::max(tally.largest, distance);
    } else if (!SameNumber(a[i], b[i])) {
      ++tally.differing;
      ++tally.non_finite;
    }
  }
  total = tally;
}

// Tallies one element that consists of two numbers. A real number is treated as a complex number
// whose imaginary part is 0.
template <typename Real>
void TallyPair(const std::array<Real, 2>& a, const std::array<Real, 2>& b, bool complex,
               Tally<Real>& tally) {
  Tally<Real> first;
  Tally<Real> second;
  TallyReals(&a[0], &b[0], 1, first);
  TallyReals(&a[1], &b[1], 1, second);
  tally.differing += first.differing | second.differing;
  tally.non_finite += first.non_finite | second.non_finite;
  if (first.non_finite + second.non_finite > 0) return;
  tally.largest = std::max(tally.largest, complex ? std::hypot(first.largest, second.largest)
                                                  : std::max(first.largest, second.largest));
}

template <typename Real>
void CompareAs(DType a_dtype, const char* a, DType b_dtype, const char* b, int64_t count,
               ContentComparison& result) {
  const int a_numbers = NumbersInElement(a_dtype);
  const int b_numbers = NumbersInElement(b_dtype);
  std::vector<Real> x(a_numbers * std::min(count, kBatchElements));
  std::vector<Real> y(b_numbers * std::min(count, kBatchElements));
  const auto pair_at = [](const std::vector<Real>& decoded, int numbers, int64_t i) {
    return std::array<Real, 2>{decoded[i * numbers], numbers == 2 ? decoded[i * 2 + 1] : 0};
  };
  Tally<Real> tally;
  for (int64_t done = 0; done < count; done += kBatchElements) {
    const int64_t size = std::min(kBatchElements, count - done);
    const char* from_a = a + done * ElementBytes(a_dtype);
    const char* from_b = b + done * ElementBytes(b_dtype);
    if (a_dtype == b_dtype && std::memcmp(from_a, from_b, size * ElementBytes(a_dtype)) == 0) {
      continue;
    }
    DecodeNumbers(a_dtype, from_a, size, x.data());
    DecodeNumbers(b_dtype, from_b, size, y.data());
    if (a_numbers == 1 && b_numbers == 1) {
      TallyReals(x.data(), y.data(), size, tally);
      continue;
    }
    for (int64_t i = 0; i < size; ++i) {
      TallyPair(pair_at(x, a_numbers, i), pair_at(y, b_numbers, i),
                a_dtype != DType::kFloat4E2M1FnX2, tally);
    }
  }
  result.differing_elements += tally.differing;
  result.non_finite_elements += tally.non_finite;
  result.max_finite_difference =
      std::max<long double>(result.max_finite_difference.value_or(0), tally.largest);
}

// Quantized dtypes are not plain numbers: their codes mean nothing without a scale, which is not in
// the tensor.
bool IsPlainNumber(DType dtype) {
  return NumbersInElement(dtype) > 0 && dtype != DType::kFloat4E2M1FnX2 &&
         dtype != DType::kQInt32 && dtype != DType::kQInt8 && dtype != DType::kQUInt8;
}

bool NeedsLongDouble(DType dtype) { return dtype == DType::kInt64 || dtype == DType::kUInt64; }

}  // namespace

bool AreComparable(DType a, DType b) { return a == b || (IsPlainNumber(a) && IsPlainNumber(b)); }

void CompareNumbers(DType a_dtype, const char* a, DType b_dtype, const char* b, int64_t count,
                    ContentComparison& result) {
  result.elements += count;
  if (NumbersInElement(a_dtype) == 0) {
    const int64_t width = ElementBytes(a_dtype);
    if (count == 0 || std::memcmp(a, b, count * width) == 0) return;
    for (int64_t i = 0; i < count; ++i) {
      result.differing_elements += std::memcmp(a + i * width, b + i * width, width) != 0;
    }
  } else if (NeedsLongDouble(a_dtype) || NeedsLongDouble(b_dtype)) {
    CompareAs<long double>(a_dtype, a, b_dtype, b, count, result);
  } else {
    CompareAs<double>(a_dtype, a, b_dtype, b, count, result);
  }
}

}  // namespace shardkeep
