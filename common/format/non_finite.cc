#include "common/format/non_finite.h"

#include <algorithm>
#include <cstring>

namespace shardkeep {
namespace {

// A number is not finite if `(bits ^ flip) & mask` is at least `least`. It is an infinity if that
// equals `least` and the format has infinities, and a NaN otherwise.
template <typename Word>
struct Encoding {
  Word flip, mask, least;
  bool has_infinities;
};

// Nearly all tensors are finite, so each piece is first searched for its largest exponent alone.
// A piece is short enough that no lane of a count overflows.
constexpr size_t kVectorsPerPiece = 252;

// These are inlined into a caller that is compiled for vectors of `kBytes`.
template <typename Word, size_t kBytes>
class Scanner {
 public:
  [[gnu::always_inline]] static NonFinite Count(Encoding<Word> encoding, absl::string_view bytes) {
    uint64_t non_finite = 0;
    uint64_t least = 0;
    while (bytes.size() >= kStride) {
      const size_t size = std::min(bytes.size() / kStride * kStride, kVectorsPerPiece * kBytes);
      if (HasAny(encoding, bytes.data(), size))
        Tally(encoding, bytes.data(), size, non_finite, least);
      bytes.remove_prefix(size);
    }
    for (; bytes.size() >= sizeof(Word); bytes.remove_prefix(sizeof(Word))) {
      Word word = 0;
      std::memcpy(&word, bytes.data(), sizeof(Word));
      word = (word ^ encoding.flip) & encoding.mask;
      non_finite += word >= encoding.least ? 1 : 0;
      least += word == encoding.least ? 1 : 0;
    }
    const uint64_t infinities = encoding.has_infinities ? least : 0;
    return {non_finite - infinities, infinities};
  }

 private:
  typedef Word Vector __attribute__((vector_size(kBytes)));  // NOLINT(modernize-use-using)
  static constexpr size_t kLanes = kBytes / sizeof(Word);
  // So many vectors are in flight at once.
  static constexpr size_t kWays = 4;
  static constexpr size_t kStride = kWays * kBytes;

  [[gnu::always_inline]] static bool HasAny(Encoding<Word> encoding, const char* data,
                                            size_t size) {
    Vector largest[kWays] = {};  // NOLINT(modernize-avoid-c-arrays)
    for (size_t at = 0; at < size; at += kStride) {
#pragma GCC unroll 4
      for (size_t way = 0; way < kWays; ++way) {
        Vector words;
        std::memcpy(&words, data + at + way * kBytes, kBytes);
        words = (words ^ encoding.flip) & encoding.mask;
        largest[way] = words > largest[way] ? words : largest[way];
      }
    }
    const auto found = (largest[0] >= encoding.least) | (largest[1] >= encoding.least) |
                       (largest[2] >= encoding.least) | (largest[3] >= encoding.least);
    const decltype(found) none = {};
    return std::memcmp(&found, &none, kBytes) != 0;
  }

  [[gnu::always_inline]] static void Tally(Encoding<Word> encoding, const char* data, size_t size,
                                           uint64_t& non_finite, uint64_t& least) {
    Vector at_least = {};
    Vector equal = {};
    for (size_t at = 0; at < size; at += kBytes) {
      Vector words;
      std::memcpy(&words, data + at, kBytes);
      words = (words ^ encoding.flip) & encoding.mask;
      // A comparison gives -1 in each lane where it holds.
      at_least -= __builtin_convertvector(words >= encoding.least, Vector);
      equal -= __builtin_convertvector(words == encoding.least, Vector);
    }
    for (size_t lane = 0; lane < kLanes; ++lane) {
      non_finite += at_least[lane];
      least += equal[lane];
    }
  }
};

#ifdef __x86_64__
template <typename Word>
[[gnu::target("avx2")]] NonFinite CountWithAvx2(Encoding<Word> encoding, absl::string_view bytes) {
  return Scanner<Word, 32>::Count(encoding, bytes);
}
#endif

template <typename Word>
NonFinite CountIn(absl::string_view bytes, Encoding<Word> encoding) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return CountWithAvx2(encoding, bytes);
#endif
  return Scanner<Word, 16>::Count(encoding, bytes);
}

}  // namespace

NonFinite CountNonFinite(DType dtype, absl::string_view bytes) {
  switch (dtype) {
    case DType::kFloat64:
    case DType::kComplex128:
      return CountIn<uint64_t>(bytes, {0, 0x7fff'ffff'ffff'ffff, 0x7ff0'0000'0000'0000, true});
    case DType::kFloat32:
    case DType::kComplex64:
      return CountIn<uint32_t>(bytes, {0, 0x7fff'ffff, 0x7f80'0000, true});
    case DType::kFloat16:
    case DType::kComplex32:
      return CountIn<uint16_t>(bytes, {0, 0x7fff, 0x7c00, true});
    case DType::kBFloat16:
    case DType::kBComplex32:
      return CountIn<uint16_t>(bytes, {0, 0x7fff, 0x7f80, true});
    case DType::kFloat8E5M2:
      return CountIn<uint8_t>(bytes, {0, 0x7f, 0x7c, true});
    case DType::kFloat8E4M3Fn:
      return CountIn<uint8_t>(bytes, {0, 0x7f, 0x7f, false});
    // Their one NaN has the bits of a negative zero.
    case DType::kFloat8E4M3Fnuz:
    case DType::kFloat8E5M2Fnuz:
      return CountIn<uint8_t>(bytes, {0x7f, 0xff, 0xff, false});
    case DType::kFloat8E5M3Fnu:
    case DType::kFloat8E8M0Fnu:
      return CountIn<uint8_t>(bytes, {0, 0xff, 0xff, false});
    default:
      return {};
  }
}

}  // namespace shardkeep
