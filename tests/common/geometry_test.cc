#include <map>

#include "common/geometry/box.h"
#include "common/geometry/tiling.h"
#include "shardkeep/mesh.h"
#include "tests/support/arrays.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

// Returns, for each element that is in any box, the number of boxes that hold it.
std::map<Dims, int> CountCover(const std::vector<Box>& boxes) {
  std::map<Dims, int> cover;
  for (const Box& box : boxes) {
    ForEachIndex(box.sizes, [&](Dims index) {
      for (size_t d = 0; d < index.size(); ++d) index[d] += box.offsets[d];
      ++cover[index];
    });
  }
  return cover;
}

TEST(Tiling, AgreesWithCountingEveryElement) {
  std::map<std::string, int> verdicts;
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    Dims shape(dice.Roll(1, 4));
    for (int64_t& size : shape) size = dice.Roll(1, 6);
    std::vector<Box> boxes = RandomTiling(shape, dice.Roll(1, 30), dice);
    if (dice.OneIn(3)) boxes.erase(boxes.begin() + dice.Roll(0, std::ssize(boxes) - 1));
    if (dice.OneIn(3)) boxes.push_back(RandomTiling(shape, 8, dice).back());

    const auto cover = CountCover(boxes);
    const bool overlaps =
        std::any_of(cover.begin(), cover.end(), [](auto& c) { return c.second > 1; });
    const Tiling tiling = CheckTiling(BoxIndex(boxes), shape);
    ASSERT_EQ(tiling.overlap.has_value(), overlaps);
    ASSERT_EQ(tiling.exact(), !overlaps && std::ssize(cover) == Volume(shape));
    if (tiling.overlap) {
      EXPECT_TRUE(Intersect(boxes[tiling.overlap->first], boxes[tiling.overlap->second]));
    }
    if (tiling.gap) {
      EXPECT_GT(Volume(tiling.gap->sizes), 0);
      for (const auto& [index, count] : CountCover({*tiling.gap}))
        EXPECT_FALSE(cover.contains(index));
    }
    ++verdicts[tiling.gap ? "gap" : (overlaps ? "overlap" : "exact")];
  }
  EXPECT_THAT(verdicts, AllOf(SizeIs(3), Each(testing::Pair(testing::_, testing::Gt(100)))));
}

TEST(BoxIndex, FindsWhatComparingWithEveryBoxFinds) {
  size_t most_found = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    Dims shape(dice.Roll(0, 6));
    for (int64_t& size : shape) size = dice.Roll(1, 40);
    const BoxIndex index(RandomTiling(shape, dice.Roll(1, 200), dice));
    for (const Box& query : RandomTiling(shape, 12, dice)) {
      std::vector<uint32_t> expected, found;
      for (uint32_t box = 0; box < index.boxes().size(); ++box) {
        if (Intersect(index.boxes()[box], query)) expected.push_back(box);
      }
      index.Search(query, [&](uint32_t box) { found.push_back(box); });
      std::sort(found.begin(), found.end());
      ASSERT_EQ(found, expected);
      most_found = std::max(most_found, found.size());
    }
  }
  EXPECT_GT(most_found, 20);
}

TEST(Tiling, FindsOneBoxThatHasGrownAmongHundreds) {
  const Dims shape = {60, 50, 40};
  Dice dice(1);
  const std::vector<Box> exact = RandomTiling(shape, 300, dice);
  ASSERT_GT(exact.size(), 100);
  for (uint32_t grown = 0; grown < exact.size(); ++grown) {
    std::vector<Box> boxes = exact;
    const size_t d = grown % shape.size();
    if (boxes[grown].offsets[d] + ++boxes[grown].sizes[d] > shape[d]) continue;
    const Tiling tiling = CheckTiling(BoxIndex(boxes), shape);
    ASSERT_TRUE(tiling.overlap) << grown;
    const auto [first, second] = *tiling.overlap;
    EXPECT_LT(first, second);
    EXPECT_TRUE(first == grown || second == grown);
    EXPECT_TRUE(Intersect(boxes[first], boxes[second]));
  }
}

TEST(Tiling, WorkIsLinearWhicheverDimensionsAreCut) {
  const Dims shape = {4096, 65536};
  const auto comparisons = [&](int64_t rows, int64_t columns) {
    std::vector<Box> boxes;
    boxes.reserve(rows * columns);
    for (int64_t rank = 0; rank < rows * columns; ++rank) {
      boxes.push_back(
          Must(CutForMesh(shape, {rows, columns}, {Placement::Cut(0), Placement::Cut(1)}, rank)));
    }
    const Tiling tiling = CheckTiling(BoxIndex(boxes), shape);
    EXPECT_TRUE(tiling.exact());
    return tiling.comparisons;
  };
  // Comparing all pairs would take 32,640 checks for 256 boxes, and 8,386,560 for 4,096.
  for (int64_t count : {comparisons(256, 1), comparisons(1, 256), comparisons(16, 16)}) {
    EXPECT_LE(count, 256 * 5);
  }
  for (int64_t count : {comparisons(4096, 1), comparisons(1, 4096), comparisons(64, 64)}) {
    EXPECT_LE(count, 4096 * 5);
  }
}

TEST(Boxes, BoundsAndSizesThatOverflowAreRefused) {
  EXPECT_THAT(CheckInBounds({{INT64_MAX}, {INT64_MAX}}, {4}), Fails(Code::kInvalidArgument));
  EXPECT_THAT(CheckInBounds({{-1}, {2}}, {4}), Fails(Code::kInvalidArgument, "[-1:1]", "[4]"));
  EXPECT_THAT(CheckInBounds({{0}, {2}}, {4, 4}), Fails(Code::kInvalidArgument));
  EXPECT_THAT(CheckShape({int64_t{1} << 32, int64_t{1} << 32}, 1), Fails(Code::kResourceExhausted));
  EXPECT_THAT(CheckShape({0, int64_t{1} << 32, int64_t{1} << 32}, 1),
              Fails(Code::kResourceExhausted));
  EXPECT_THAT(CheckShape({2, -1}, 1), Fails(Code::kInvalidArgument, "negative"));
}

TEST(Boxes, SplitRangeCoversExactlyTheRangeInOrder) {
  const Dims sizes = {3, 4, 5};
  for (int64_t begin = 0; begin <= 60; ++begin) {
    for (int64_t end = begin; end <= 60; ++end) {
      int64_t next = begin;
      SplitRange(sizes, begin, end, [&](const Box& box, int64_t first) {
        EXPECT_EQ(first, next);
        for (const auto& [i, count] : CountCover({box}))
          EXPECT_EQ(i[0] * 20 + i[1] * 5 + i[2], next++);
      });
      ASSERT_EQ(next, end);
    }
  }
}

TEST(Mesh, CutsUnevenlyAndLeavesEmptyShards) {
  const auto cut = [](const Dims& shape, const Dims& mesh,
                      const std::vector<Placement>& placements) {
    std::vector<std::string> boxes;
    boxes.reserve(Volume(mesh));
    for (int rank = 0; rank < Volume(mesh); ++rank) {
      boxes.push_back(ToString(Must(CutForMesh(shape, mesh, placements, rank))));
    }
    return boxes;
  };
  EXPECT_THAT(cut({5}, {4}, {Placement::Cut(0)}), ElementsAre("[0:2]", "[2:4]", "[4:5]", "[5:5]"));
  EXPECT_THAT(cut({5}, {2, 2}, {Placement::Cut(0), Placement::Cut(0)}),
              ElementsAre("[0:2]", "[2:3]", "[3:4]", "[4:5]"));
  EXPECT_THAT(cut({2, 3}, {2, 2}, {Placement::Replicate(), Placement::Cut(-1)}),
              ElementsAre("[0:2, 0:2]", "[0:2, 2:3]", "[0:2, 0:2]", "[0:2, 2:3]"));
  EXPECT_THAT(CutForMesh({5}, {4}, {Placement::Cut(1)}, 0),
              Fails(Code::kInvalidArgument, "dimension 1"));
  EXPECT_THAT(CutForMesh({5}, {4}, {Placement::Cut(0)}, 4),
              Fails(Code::kInvalidArgument, "rank 4"));
  EXPECT_THAT(CutForMesh({5}, {4}, {}, 0), Fails(Code::kInvalidArgument, "placement"));
}

}  // namespace
}  // namespace shardkeep
