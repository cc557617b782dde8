#include "tests/support/cluster.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

TEST(MicroBatch, RandomViewsSplitAsPlainLoopsDoAndMergeBack) {
  ForEachSeed(300, [&](uint64_t seed) {
    Dice dice(seed);
    Dims shape(dice.Roll(1, 4));
    for (int64_t& size : shape) size = dice.Roll(1, 7);
    const auto d = static_cast<int>(dice.Roll(0, std::ssize(shape) - 1));
    const Array array = Array::Random(static_cast<DType>(dice.Roll(0, 16)), shape, dice);
    const State batch = Mapping{{"x", List{{array.Hold({Box::Whole(shape)}, &dice)}}}, {"n", 7}};
    const ChunkSpec spec = ChunkSpec::Tree(
        {{"n", ChunkSpec::Replicate()},
         {"x", ChunkSpec::Split(dice.OneIn(2) ? d : d - static_cast<int>(shape.size()))}});
    const int64_t asked = dice.Roll(1, 5);
    const ChunkOptions options{.masked = dice.OneIn(3)};
    std::vector<State> chunks = Must(SplitIntoChunks(batch, asked, spec, options));
    ASSERT_THAT(chunks, SizeIs(std::min(asked, shape[d])));

    // Count the rows of each chunk by dealing the rows out like cards.
    Dims lengths(chunks.size());
    for (int64_t row = 0; row < shape[d]; ++row) ++lengths[row % lengths.size()];
    Box box = Box::Whole(shape);
    for (size_t c = 0; c < chunks.size() && !options.masked; box.offsets[d] += lengths[c++]) {
      box.sizes[d] = lengths[c];
      const auto& piece = chunks[c]["x"].as<List>().items[0].as<Tensor>();
      ASSERT_EQ(piece.shape, box.sizes);
      EXPECT_TRUE((Array{array.dtype, box.sizes, array.Cut(box)}.IsIn(piece)));
    }
    State merged = Must(MergeChunks(chunks, spec, options));
    EXPECT_EQ(merged["n"].as<int64_t>(), 7);
    const auto& whole = merged["x"].as<List>().items[0].as<Tensor>();
    EXPECT_EQ(whole.shape, shape);
    EXPECT_TRUE(array.IsIn(whole));
  });
}

TEST(MicroBatch, PiecesAreViewsUnlessTheyAreMasked) {
  const Tensor batch = Floats({1, 2, 3, 4, 5});
  EXPECT_EQ(Must(SplitIntoChunks(batch, 3))[1].as<Tensor>().shards[0].data,
            static_cast<float*>(batch.shards[0].data) + 2);
  EXPECT_THAT(FloatsOf(Must(SplitIntoChunks(batch, 3, {}, {.masked = true}))[1]),
              ElementsAre(0, 0, 3, 4, 0));
}

TEST(MicroBatch, ABlockMaskKeepsItsOriginalBatchIndex) {
  State mask = Mapping{{"kv_num_blocks", Floats({1, 2, 3, 4, 5})}};
  mask.set_tag(kBlockMaskTag);
  State piece = Must(SplitIntoChunks(Must(SplitIntoChunks(mask, 2))[1], 2))[1];
  EXPECT_EQ(piece["batch_offset"].as<int64_t>(), 4);
  EXPECT_THAT(FloatsOf(piece["kv_num_blocks"]), ElementsAre(5));
  EXPECT_THAT(SplitIntoChunks(mask, 2, ChunkSpec::Split(1)),
              Fails(Code::kInvalidArgument, "only along dimension 0"));
  mask["kv_num_blocks"] = Floats({1});
  EXPECT_THAT(Must(SplitIntoChunks(mask, 3)), SizeIs(3));
}

TEST(MicroBatch, AReducerFoldsFromTheLeft) {
  const ChunkSpec digits = ChunkSpec::Reduce(9, [](const State& so_far, const State& next) {
    return State(10 * so_far.as<int64_t>() + next.as<int64_t>());
  });
  EXPECT_EQ(Must(MergeChunks({1, 2, 3}, digits)).as<int64_t>(), 9123);
}

TEST(MicroBatch, ErrorsNameTheLeaf) {
  const auto in = [](State leaf) -> State { return Mapping{{"a", Tuple{{std::move(leaf)}}}}; };
  const auto at_leaf = [](const char* phrase) {
    return Fails(Code::kInvalidArgument, "'a.0': ", phrase);
  };
  EXPECT_THAT(SplitIntoChunks(in(Floats({})), 2), at_leaf("is empty"));
  EXPECT_THAT(SplitIntoChunks(in(Floats({1})), 2, ChunkSpec::Split(1)), at_leaf("no dimension 1"));
  EXPECT_THAT(SplitIntoChunks(in(3), 2, ChunkSpec::Split(0)), at_leaf("not a tensor"));
  EXPECT_THAT(SplitIntoChunks(in(3), 2, ChunkSpec::Tree({{"a", ChunkSpec::Tree({})}})),
              at_leaf("no spec"));
  EXPECT_THAT(MergeChunks({in(Floats({1})), in(Floats({2}))}, ChunkSpec::Replicate()),
              at_leaf("chunk 1 differs"));
  EXPECT_THAT(MergeChunks({in(Floats({1})), in(Must(Tensor::Allocate(DType::kInt32, {1})))}),
              at_leaf("chunk 1 is int32 [1]"));
  EXPECT_THAT(MergeChunks({in(Floats({1})), in(List())}), at_leaf("not structured"));
  EXPECT_THAT(SplitIntoChunks(in(3), 0), Fails(Code::kInvalidArgument, "at least 1"));
  EXPECT_THAT(SplitIntoChunks(in(3), int64_t{1} << 40), Fails(Code::kResourceExhausted));
}

}  // namespace
}  // namespace shardkeep
