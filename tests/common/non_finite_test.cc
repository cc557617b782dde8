#include "common/format/non_finite.h"

#include <cmath>
#include <cstring>

#include "common/protocol/non_finite_report.h"
#include "tests/support/arrays.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

// The narrow dtypes are checked against PyTorch, in test_divergence.py.
template <typename Number>
void CheckAgainstTheLibrary(DType dtype) {
  using Limits = std::numeric_limits<Number>;
  const std::vector<Number> edges = {Limits::infinity(),  -Limits::infinity(),
                                     Limits::quiet_NaN(), -Limits::signaling_NaN(),
                                     Limits::max(),       -0.0};
  uint64_t found = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    std::vector<Number> numbers(dice.Roll(1, dice.OneIn(2) ? 70 : 9000), 1.5);
    const int64_t odd = dice.OneIn(4) ? 3 * std::ssize(numbers) : dice.Roll(0, 3);
    for (int64_t i = 0; i < odd; ++i) {
      numbers[dice.Roll(0, std::ssize(numbers) - 1)] = edges[dice.Roll(0, 5)];
    }
    NonFinite expected;
    for (const Number number : numbers) {
      expected.nans += std::isnan(number) ? 1 : 0;
      expected.infinities += std::isinf(number) ? 1 : 0;
    }
    // Put the numbers at an address that is not aligned.
    std::string bytes(1 + numbers.size() * sizeof(Number), '\0');
    std::memcpy(bytes.data() + 1, numbers.data(), bytes.size() - 1);
    ASSERT_EQ(CountNonFinite(dtype, absl::string_view(bytes).substr(1)), expected);
    found += expected.nans;
  }
  EXPECT_GT(found, 1000);
}

TEST(NonFiniteTest, CountsAgreeWithIsnanAndIsinf) {
  CheckAgainstTheLibrary<float>(DType::kFloat32);
  CheckAgainstTheLibrary<double>(DType::kFloat64);
}

TEST(NonFiniteTest, NoCountOverflowsAndIntegersHaveNone) {
  const std::string ones(1 << 20, '\xff');
  EXPECT_EQ(CountNonFinite(DType::kFloat8E4M3Fn, ones), (NonFinite{1 << 20, 0}));
  EXPECT_EQ(CountNonFinite(DType::kBFloat16, ones), (NonFinite{1 << 19, 0}));
  EXPECT_FALSE(CountNonFinite(DType::kInt32, ones).any());
}

TEST(NonFiniteTest, ALargeJobReportsEveryTensorInFewBytes) {
  constexpr uint32_t kTensors = 3000;
  v1::Manifest manifest;
  FileMap map{.entry_counts = {kTensors}};
  std::vector<NonFiniteEntry> found;
  for (uint32_t position = 0; position < kTensors; ++position) {
    manifest.mutable_structure()->add_entries();
    map.positions.push_back(position);
    if (position != 7) found.push_back({0, position, {.nans = 1'000'000}});
  }
  const v1::NonFiniteReport report = ReportNonFinite(found, 16'384);
  EXPECT_LT(report.ByteSizeLong(), 2000);
  Must(MergeNonFinite({{}, report, report}, map, manifest));
  ASSERT_EQ(manifest.non_finite_size(), kTensors - 1);
  EXPECT_EQ(manifest.non_finite(7).entry(), 8);
  EXPECT_EQ(manifest.non_finite(0).nans(), 2'000'000);
  const v1::NonFiniteTensor& last = *manifest.non_finite().rbegin();
  EXPECT_EQ(std::tuple(last.nans(), last.rank(), last.rank_count()), std::tuple(2, 1, 2));

  map.entry_counts = {kTensors - 1};
  EXPECT_THAT(MergeNonFinite({report}, map, manifest), Fails(Code::kInvalidArgument));
}

}  // namespace
}  // namespace shardkeep
