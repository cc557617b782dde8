#include "client/state/flat_state.h"
#include "common/format/boxes.h"
#include "common/format/file_map.h"
#include "common/format/leaf.h"
#include "common/plan/load_planner.h"
#include "common/plan/save_planner.h"
#include "shardkeep/mesh.h"
#include "tests/support/arrays.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

// Returns a tensor with no real memory, which planning never touches.
Tensor Described(const Dims& shape, const std::vector<Box>& boxes, DType dtype = DType::kFloat32) {
  static char unread = 0;
  Tensor tensor{dtype, shape};
  for (const Box& box : boxes) tensor.shards.push_back({box, &unread});
  return tensor;
}

Tensor Whole(const Dims& shape, DType dtype = DType::kFloat32) {
  return Described(shape, {Box::Whole(shape)}, dtype);
}

PlanInputs InputsOf(const std::vector<State>& states) {
  PlanInputs inputs;
  for (const State& state : states) {
    const auto plan = EncodePlan(Must(FlattenForSave(state)));
    inputs.plans.push_back(Must(ParseLocalPlan(plan->bytes)));
    for (const auto& table : plan->tables)
      inputs.tables[table->fingerprint] = Must(ParseTable(table->bytes));
  }
  return inputs;
}

absl::StatusOr<PlannedSave> PlanStates(const std::vector<State>& states,
                                       bool to_lowest_rank = false) {
  return PlanSave(InputsOf(states), to_lowest_rank);
}

// Plans a save in which each rank has one node, under the key "w".
absl::StatusOr<PlannedSave> PlanW(const std::vector<State>& nodes) {
  std::vector<State> states(nodes.size());
  for (size_t r = 0; r < nodes.size(); ++r) states[r]["w"] = nodes[r];
  return PlanStates(states);
}

std::vector<uint64_t> BytesByRank(const PlannedSave& planned) {
  std::vector<uint64_t> bytes(planned.structure.world_size());
  for (const FileMap::File& file : Must(MapFiles(planned.structure)).files)
    bytes[file.rank] += file.tensor_bytes;
  return bytes;
}

TEST(SavePlanner, RanksThatDisagreeAreNamedWithBothViews) {
  const auto refused = [](const auto&... phrases) {
    return Fails(Code::kInvalidArgument, "'w'", phrases...);
  };
  EXPECT_THAT(PlanW({Whole({2}), Whole({3})}), refused("[2] on rank 0", "[3] on rank 1"));
  EXPECT_THAT(PlanW({Whole({2}), Whole({2}), Whole({2}, DType::kFloat64)}),
              refused("float32 [2] on ranks 0-1", "float64 [2] on rank 2"));
  EXPECT_THAT(PlanW({Whole({}), 1}), refused("float32 [] on rank 0", "a value on rank 1"));
  EXPECT_THAT(PlanW({Mapping{{"a", 1}}, 1}), refused("a mapping on rank 0", "a value on rank 1"));
  EXPECT_THAT(PlanW({PerRank(1), 1}), refused("per-rank on rank 0", "a value on rank 1"));
}

TEST(SavePlanner, OverlapsAndGapsAreNamedWithBoxesAndRanks) {
  const auto rows = [](int64_t first, int64_t end) {
    return Described({8, 2}, {{{first, 0}, {end - first, 2}}});
  };
  EXPECT_THAT(PlanW({rows(0, 5), rows(4, 8)}),
              Fails(Code::kInvalidArgument, "'w'", "[0:5, 0:2] on rank 0 overlaps",
                    "[4:8, 0:2] on rank 1"));
  EXPECT_THAT(PlanW({rows(0, 3), rows(4, 8)}),
              Fails(Code::kInvalidArgument, "'w'", "no rank holds [3:4, 0:2]", "ranks 0-1"));
  EXPECT_THAT(PlanW({rows(0, 4)}), Fails(Code::kInvalidArgument, "no rank holds [4:8, 0:2]"));
  // These volumes add up to that of the tensor, so only the geometry shows the overlap.
  EXPECT_THAT(PlanW({rows(0, 4), rows(3, 7)}), Fails(Code::kInvalidArgument, "overlaps"));
  EXPECT_THAT(PlanW({Described({}, {})}), Fails(Code::kInvalidArgument, "no rank holds"));
  EXPECT_THAT(PlanW({PerRank(rows(0, 4)), PerRank(rows(4, 8))}),
              Fails(Code::kInvalidArgument, "must be whole"));
}

TEST(SavePlanner, DuplicatesAreBalancedLargestFirstOrGoToTheLowestRank) {
  constexpr int64_t kUnit = 1 << 20;
  State state;
  // If the tensors were assigned in the order given, the largest would come last and land on a rank
  // that is already busy.
  for (int i = 0; i < 4; ++i) state[i] = Whole({kUnit}, DType::kUInt8);
  state["large"] = Whole({4 * kUnit}, DType::kUInt8);
  EXPECT_THAT(BytesByRank(Must(PlanStates({state, state}))), ElementsAre(4 * kUnit, 4 * kUnit));
  EXPECT_THAT(BytesByRank(Must(PlanStates({state, state}, true))), ElementsAre(8 * kUnit, 0));
}

TEST(SavePlanner, ABoxTooLargeToBalanceIsCutAmongItsHolders) {
  const State state = Mapping{{"embedding", Whole({3, 1 << 14, 1 << 10})}, {"bias", Whole({8})}};
  const PlannedSave planned = Must(PlanStates(std::vector(8, state)));
  EXPECT_THAT(BytesByRank(planned),
              Each(AllOf(testing::Ge(24 << 20), testing::Le((24 << 20) + 32))));
  // No piece is smaller than 4 MiB, and a box is not cut if the busiest rank would stay as busy
  // anyway.
  EXPECT_THAT(BytesByRank(Must(PlanW(std::vector<State>(3, Whole({2 << 20}))))),
              ElementsAre(4 << 20, 4 << 20, 0));
  const State shared = Mapping{{"w", Whole({4 << 20})}};
  State busy = shared;
  busy["own"] = Whole({64 << 20});
  EXPECT_THAT(BytesByRank(Must(PlanStates({busy, shared, shared}))),
              ElementsAre(256 << 20, 16 << 20, 0));
}

TEST(SavePlanner, PiecesAreFewEnoughForEveryReplicaToLoadThem) {
  const std::vector<State> states(32'768, Whole({1 << 18, 1 << 13}));
  EXPECT_THAT(Must(PlanW(states)).structure.layouts(0).ranks(), SizeIs(256));
}

TEST(SavePlanner, WhatOnlyOneRankHoldsCountsTowardsItsShare) {
  const State shared = Mapping{{"a", Whole({1 << 20})}, {"b", Whole({1 << 20})}};
  State busy = shared;
  busy["own"] = Whole({2 << 20});
  EXPECT_THAT(BytesByRank(Must(PlanStates({busy, shared}))), ElementsAre(8 << 20, 8 << 20));
}

TEST(SavePlanner, SmallItemsAllGoToTheirLowestHolder) {
  State state;
  for (int i = 0; i < 20; ++i) state["loader"][i] = i % 2 == 0 ? State(i) : Whole({1000});
  const v1::Structure structure = Must(PlanStates({Mapping(), state, state, state})).structure;
  ASSERT_THAT(structure.entries(), SizeIs(20));
  for (const v1::Layout& layout : structure.layouts()) EXPECT_THAT(layout.ranks(), ElementsAre(1));
}

std::vector<State> ReplicatedModel(int64_t replicas, int64_t shards) {
  std::vector<State> states(replicas * shards);
  for (int rank = 0; rank < std::ssize(states); ++rank) {
    for (int i = 0; i < 120; ++i) {
      const Dims shape = {1024, int64_t{512} * (1 + i % 3)};
      const Box box = Must(
          CutForMesh(shape, {replicas, shards}, {Placement::Replicate(), Placement::Cut(0)}, rank));
      states[rank]["layers"][i] = Described(shape, {box});
    }
  }
  return states;
}

TEST(SavePlanner, ReplicasShareTheBytesInFewLayoutsAndThePlanRepeats) {
  const std::vector<State> states = ReplicatedModel(4, 16);
  const PlannedSave planned = Must(PlanStates(states));
  EXPECT_THAT(BytesByRank(planned), Each(uint64_t{120} * 1024 * 1024 * 4 / 64));
  EXPECT_LE(planned.structure.layouts_size(), 3 * 4);
  const PlannedSave again = Must(PlanStates(states));
  EXPECT_EQ(again.structure.SerializeAsString(), planned.structure.SerializeAsString());
  EXPECT_EQ(again.finished_plans, planned.finished_plans);
}

TEST(SavePlanner, PathsThatFlattenAlikeGetDifferentNames) {
  const State state = Mapping{{"a", Mapping{{"b", 1}}}, {"a.b", 2}, {"a.b~2", 3}, {3, 4}, {"3", 5},
                              {"__metadata__", 6}};
  std::vector<std::string> names;
  const PlannedSave planned = Must(PlanStates({state}));
  for (const v1::Entry& entry : planned.structure.entries()) names.push_back(EntryName(entry));
  EXPECT_THAT(names, ElementsAre("a.b", "a.b~3", "a.b~2", "3", "3~2", "~__metadata__"));
}

TEST(LoadPlanner, MarksTheBoxesThatAnotherRankWantsToo) {
  v1::Manifest manifest;
  *manifest.mutable_structure() =
      Must(PlanStates({Mapping{{"a", Whole({8})}, {"b", Whole({6})}}})).structure;
  v1::ShardFile& file = *manifest.add_files();
  file.set_header_bytes(kIoAlignment);
  file.set_tensor_bytes((8 + 6) * sizeof(float));
  const Checkpoint checkpoint = Must(Checkpoint::Create(manifest, "shards"));

  const auto wants = [](int64_t of_a, int64_t of_b) -> State {
    return Mapping{{"a", Described({8}, {{{of_a}, {2}}})}, {"b", Described({6}, {{{of_b}, {2}}})}};
  };
  const PlanInputs inputs = InputsOf({wants(0, 0), wants(2, 2), wants(0, 4), wants(4, 2)});
  std::vector<std::string> marks;
  for (const std::string& encoded : Must(PlanLoad(checkpoint, inputs, {}))) {
    v1::LoadPlan plan;
    ASSERT_TRUE(plan.ParseFromString(encoded));
    std::string& mark = marks.emplace_back("--");
    for (const v1::LoadPlan::Source& source : plan.sources()) {
      if (source.pieces(0).shared()) mark.at(source.slot()) = 's';
    }
  }
  EXPECT_THAT(marks, ElementsAre("s-", "-s", "s-", "-s"));
}

}  // namespace
}  // namespace shardkeep
