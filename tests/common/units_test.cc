#include "common/base/units.h"

#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

TEST(Units, SizesMayHaveFractionsBlanksAndEitherCase) {
  const std::vector<std::pair<const char*, uint64_t>> sizes = {
      {"0", 0},
      {"4096", 4096},
      {"0x1000", 4096},
      {"1e9", 1'000'000'000},
      {"7B", 7},
      {"1.5GB", 1'500'000'000},
      {"1.1gb", 1'100'000'000},
      {"2GiB", uint64_t{2} << 30},
      {" 500 MB\r\n", 500'000'000},
      {".5Ki", 512},
      {"3k", 3000},
      {"1EB", 1'000'000'000'000'000'000},
      {"18446744073709551615", UINT64_MAX},
  };
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(Must(ParseSize(text)), bytes) << text;
}

TEST(Units, WhatIsNoSizeGetsAMessage) {
  for (const char* text : {"", "GB", "-1", "1,5GB", "1GB 2MB", "5 bananas", "nan", "inf", "1iB"}) {
    EXPECT_THAT(ParseSize(text), Fails(Code::kInvalidArgument, text, "not a size", "1.5GB"));
  }
  EXPECT_THAT(ParseSize("1.5"), Fails(Code::kInvalidArgument, "add a unit"));
  EXPECT_THAT(ParseSize("16EiB"), Fails(Code::kInvalidArgument, "too large"));
}

TEST(Units, TimesAreInSecondsUnlessTheyHaveAUnit) {
  const std::vector<std::pair<const char*, double>> times = {
      {"0", 0},     {"20", 20},     {"0.25", 0.25},      {"1e3", 1000},   {"20s", 20},
      {"1.5m", 90}, {"2h", 7200},   {"1.5d", 129'600},   {"250ms", 0.25}, {"1h30m", 5400},
      {"1m30", 90}, {"5 min", 300}, {"1d 12h", 129'600}, {" 20 s\r", 20},
  };
  for (const auto& [text, seconds] : times) {
    EXPECT_EQ(Must(ParseTimeSpan(text)), absl::Seconds(seconds)) << text;
  }
  EXPECT_EQ(Must(ParseTimeSpan("inf")), absl::InfiniteDuration());
}

TEST(Units, WhatIsNoTimeGetsAMessage) {
  for (const char* text : {"", "s", "-1", "-5m", "1 2", "1M", "1,5m", "nan", "soon", "1h-5m"}) {
    EXPECT_THAT(ParseTimeSpan(text), Fails(Code::kInvalidArgument, text, "not a time", "90s"));
  }
}

}  // namespace
}  // namespace shardkeep
