#include "common/format/non_finite.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace shardkeep {
namespace {

// A number is not finite if `(bits ^ flip) & mask`, as a signed word, is at least `least`. It is an
// infinity if that equals `least` and the format has infinities, and a NaN otherwise.
template <typename Word>
struct Encoding {
  Word flip, mask, least;
  bool has_infinities;
};

// The next two functions are inlined into a caller that is compiled for vectors of `kBytes` bytes.

// Returns the rest of `bytes`, starting shortly before the first number that is not finite. Nearly
// all tensors are finite, and finding the largest word is quicker than counting.
template <typename Word, size_t kBytes>
[[gnu::always_inline]] inline absl::string_view SkipFinite(Encoding<Word> encoding,
                                                           absl::string_view bytes) {
  typedef Word Vector __attribute__((vector_size(kBytes)));  // NOLINT(modernize-use-using)
  // AVX2 has no maximum of 64-bit words. Their exponents lie in their upper halves, so comparing
  // 32-bit lanes is enough.
  using Lane = std::conditional_t<sizeof(Word) == 8, int32_t, Word>;
  typedef Lane Lanes __attribute__((vector_size(kBytes)));  // NOLINT(modernize-use-using)
  const Word mask = sizeof(Word) == 8 ? encoding.least : encoding.mask;
  constexpr size_t kPieceBytes = 4 << 10;
  for (; bytes.size() >= kPieceBytes; bytes.remove_prefix(kPieceBytes)) {
    Lanes largest = {};
#pragma GCC unroll 8
    for (size_t at = 0; at < kPieceBytes; at += kBytes) {
      Vector words;
      std::memcpy(&words, bytes.data() + at, kBytes);
      if constexpr (sizeof(Word) == 1) words ^= encoding.flip;
      const auto lanes = reinterpret_cast<Lanes>(words & mask);
      largest = lanes > largest ? lanes : largest;
    }
    const auto found = reinterpret_cast<Vector>(largest) >= encoding.least;
    const decltype(found) none = {};
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a vector has no padding.
    if (std::memcmp(&found, &none, kBytes) != 0) break;
  }
  return bytes;
}

template <typename Word, size_t kBytes>
[[gnu::always_inline]] inline NonFinite CountByVectors(Encoding<Word> encoding,
                                                       absl::string_view bytes) {
  typedef Word Vector __attribute__((vector_size(kBytes)));  // NOLINT(modernize-use-using)
  // No lane of a counter can overflow within this many vectors.
  constexpr size_t kMostVectors = sizeof(Word) == 1 ? 124 : 1 << 14;
  bytes = SkipFinite<Word, kBytes>(encoding, bytes);
  const Vector none = {};
  const auto most_finite = static_cast<Word>(encoding.least - 1);
  uint64_t non_finite = 0;
  uint64_t least = 0;
  while (bytes.size() >= kBytes) {
    const size_t size = std::min(bytes.size() / kBytes, kMostVectors) * kBytes;
    Vector above = {};
    Vector equal = {};
#pragma GCC unroll 4
    for (size_t at = 0; at < size; at += kBytes) {
      Vector words;
      std::memcpy(&words, bytes.data() + at, kBytes);
      if constexpr (sizeof(Word) == 1) words ^= encoding.flip;
      words &= encoding.mask;
      // A comparison gives -1 in each lane where it holds.
      above -= __builtin_convertvector(words > most_finite, Vector);
      equal -= __builtin_convertvector(words == encoding.least, Vector);
    }
    bytes.remove_prefix(size);
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a vector has no padding.
    if (std::memcmp(&above, &none, kBytes) == 0) continue;
    for (size_t lane = 0; lane < kBytes / sizeof(Word); ++lane) {
      non_finite += above[lane];
      least += equal[lane];
    }
  }
  for (; bytes.size() >= sizeof(Word); bytes.remove_prefix(sizeof(Word))) {
    Word word = 0;
    std::memcpy(&word, bytes.data(), sizeof(Word));
    word = static_cast<Word>((word ^ encoding.flip) & encoding.mask);
    non_finite += word > most_finite ? 1 : 0;
    least += word == encoding.least ? 1 : 0;
  }
  const uint64_t infinities = encoding.has_infinities ? least : 0;
  return {non_finite - infinities, infinities};
}

#ifdef __x86_64__
template <typename Word>
[[gnu::target("avx2")]] NonFinite CountWithAvx2(Encoding<Word> encoding, absl::string_view bytes) {
  return CountByVectors<Word, 32>(encoding, bytes);
}
#endif

template <typename Word>
NonFinite CountIn(absl::string_view bytes, Encoding<Word> encoding) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return CountWithAvx2(encoding, bytes);
#endif
  return CountByVectors<Word, 16>(encoding, bytes);
}

}  // namespace

NonFinite CountNonFinite(DType dtype, absl::string_view bytes) {
  switch (dtype) {
    case DType::kFloat64:
    case DType::kComplex128:
      return CountIn<int64_t>(bytes, {0, 0x7fff'ffff'ffff'ffff, 0x7ff0'0000'0000'0000, true});
    case DType::kFloat32:
    case DType::kComplex64:
      return CountIn<int32_t>(bytes, {0, 0x7fff'ffff, 0x7f80'0000, true});
    case DType::kFloat16:
    case DType::kComplex32:
      return CountIn<int16_t>(bytes, {0, 0x7fff, 0x7c00, true});
    case DType::kBFloat16:
    case DType::kBComplex32:
      return CountIn<int16_t>(bytes, {0, 0x7fff, 0x7f80, true});
    case DType::kFloat8E5M2:
      return CountIn<int8_t>(bytes, {0, 0x7f, 0x7c, true});
    case DType::kFloat8E4M3Fn:
      return CountIn<int8_t>(bytes, {0, 0x7f, 0x7f, false});
    // The only NaN of these dtypes has the bits of a negative zero.
    case DType::kFloat8E4M3Fnuz:
    case DType::kFloat8E5M2Fnuz:
      return CountIn<int8_t>(bytes, {-1, -1, 0x7f, false});
    // These dtypes have no sign, and their only NaN has every bit set.
    case DType::kFloat8E5M3Fnu:
    case DType::kFloat8E8M0Fnu:
      return CountIn<int8_t>(bytes, {-128, -1, 0x7f, false});
    default:
      return {};
  }
}

}  // namespace shardkeep
