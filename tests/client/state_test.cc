#include <bit>
#include <cmath>

#include "absl/strings/escaping.h"
#include "client/state/value_codec.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

// Returns a text that describes everything about a tree.
std::string Spell(const State& state) {
  std::string text =
      absl::StrCat(state.variant().index(), state.per_rank() ? "*" : "", "<", state.tag(), ">(");
  if (state.is<Tensor>()) {
    absl::StrAppend(&text, ToString(state.as<Tensor>().shape), absl::StrJoin(FloatsOf(state), " "));
  } else if (state.is<Mapping>()) {
    for (const auto& [key, child] : state.as<Mapping>()) {
      const auto* name = std::get_if<std::string>(&key);
      absl::StrAppend(&text, name != nullptr ? "'" + *name : absl::StrCat(std::get<int64_t>(key)),
                      ":", Spell(child));
    }
  } else if (const std::vector<State>* items = ItemsOf(state)) {
    for (const State& item : *items) text += Spell(item);
  } else if (state.is<double>()) {
    absl::StrAppend(&text, std::bit_cast<uint64_t>(state.as<double>()));
  } else {
    if (state.is<bool>()) absl::StrAppend(&text, state.as<bool>());
    if (state.is<int64_t>()) absl::StrAppend(&text, state.as<int64_t>());
    if (state.is<std::string>()) text += state.as<std::string>();
    if (state.is<BigInteger>()) text += absl::CEscape(state.as<BigInteger>().bytes);
    if (state.is<Bytes>()) text += absl::CEscape(state.as<Bytes>().data);
    if (state.is<Blob>()) text += absl::CEscape(state.as<Blob>().data);
  }
  return text + ")";
}

State Tagged(State state, const std::string& tag) {
  state.set_tag(tag);
  return state;
}

TEST(StateTree, ComesBackWithEveryTypeKeyAndTag) {
  const State state = Mapping{
      {"none", None()},
      {"flags", Tuple{{true, false}}},
      {"integers", List{{0, INT64_MIN, UINT64_MAX, BigInteger{std::string(40, '\x7f')}}}},
      {"reals", List{{-0.0, NAN, INFINITY, 1e-320}}},
      {"text", std::string("naïve\0text", 11)},
      {"bytes", Bytes{std::string("\xff\0", 2)}},
      {"large", Bytes{Dice(1).Bytes(1'500'000)}},
      {"blob", Tagged(Blob{"pickled"}, "torch.save")},
      {"milestones", Tagged(Mapping{{3, 1}, {"3", 2}, {-1, 3}}, "Counter")},
      {"empty", Mapping{{"mapping", Tagged(Mapping(), "OrderedDict")},
                        {"list", List()},
                        {"tuple", Tuple()},
                        {"", ""}}},
      {"mixed", Tagged(List{{Floats({1}), 2, Tuple{{Mapping(), Floats({3})}}}}, "deque")},
      {"groups", List{{Mapping{{"lr", 0.1}, {7, List{{1}}}}}}},
      {"a", Mapping{{"b", Floats({1})}}},
      {"a.b", Tagged(Floats({2}), "Parameter")},
      {"__metadata__", Floats({4})},
      {"__shardkeep_checksums__", Floats({5})},
      {"quote\"\\\n", Floats({6})},
      {"zero", Floats({})},
      {"own", PerRank(Mapping{{"seed", 1}})},
  };
  Cluster cluster;
  SaveAlone(cluster, cluster.Path("a"), state);
  EXPECT_TRUE(Spell(Must(Read(cluster.Path("a")))) == Spell(state));
}

TEST(StateTree, AnEmptyStateIsACheckpoint) {
  Cluster cluster;
  SaveAlone(cluster, cluster.Path("a"), Mapping());
  EXPECT_TRUE(Must(Read(cluster.Path("a"))).as<Mapping>().empty());
}

TEST(StateTree, PipelineStagesMergeByPath) {
  Cluster cluster;
  std::vector<State> stages(3);
  stages[0]["layers"][0] = Floats({1});
  stages[1]["layers"] = Mapping();
  stages[2]["layers"][1] = Floats({2});
  ASSERT_THAT(Job(cluster, 3).Save(cluster.Path("a"), stages), Each(Ok()));
  EXPECT_EQ(Spell(Must(Read(cluster.Path("a")))),
            Spell(Mapping{{"layers", Mapping{{0, Floats({1})}, {1, Floats({2})}}}}));
  const Metadata metadata = Must(ReadMetadata(cluster.Path("a")));
  EXPECT_TRUE(metadata.HeldBy(metadata.entries.at(1), 2));
  EXPECT_FALSE(metadata.HeldBy(metadata.entries.at(1), 0));
}

TEST(StateTree, PerRankPartsGoBackToTheirRanks) {
  const auto own = [](int rank, int number) -> State {
    const Tensor buffer = Floats(std::vector<float>(rank + 1, static_cast<float>(number)));
    return Mapping{{"shared", number},
                   {"loader", PerRank(Mapping{{"position", number}, {"buffer", buffer}})}};
  };
  Cluster cluster;
  const std::string path = cluster.Path("a");
  ASSERT_THAT(Job(cluster, 2).Save(path, {own(0, 100), own(1, 101)}), Each(Ok()));

  std::vector<State> targets = {own(0, 7), own(1, 7), own(2, 7)};
  const Job::Loads reports = Job(cluster, 3).Load(path, targets);
  ASSERT_THAT(reports, Each(Ok()));
  for (int r = 0; r < 3; ++r) {
    EXPECT_EQ(Spell(targets[r]["loader"]), Spell(own(r, r < 2 ? 100 + r : 7)["loader"]));
    EXPECT_EQ(targets[r]["shared"].as<int64_t>(), 100);
    EXPECT_THAT(reports[r]->warnings, ElementsAre(HasSubstr("saved by 2 ranks")));
  }
  EXPECT_EQ(Spell(Must(Read(path, {.rank = 1}))["loader"]), Spell(own(1, 101)["loader"]));
}

}  // namespace
}  // namespace shardkeep
