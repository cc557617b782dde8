#include "client/device/host_copy.h"

#include "tests/support/arrays.h"
#include "tests/support/matchers.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

TEST(HostCopy, PastTheCacheFillsItsRowsAloneAtAnyAlignment) {
  ForEachSeed(500, [](uint64_t seed) {
    Dice dice(seed);
    const int64_t rows = dice.Roll(1, 3), width = dice.Roll(1, 1500);
    const int64_t start = dice.Roll(0, 63), stride = width + dice.Roll(0, 70);
    std::string from = dice.Bytes(rows * width), to = dice.Bytes(start + rows * stride + 64);
    std::string expected = to;
    for (int64_t row = 0; row < rows; ++row)
      expected.replace(start + row * stride, width, from, row * width, width);
    HostCopyPastCache({to.data() + start, {rows, width}, {stride, 1}},
                      View::Dense(from.data(), {rows, width}, 1));
    EXPECT_EQ(to, expected);
  });
}

}  // namespace
}  // namespace shardkeep
