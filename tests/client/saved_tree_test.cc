// A tree that comes in parts must answer as the whole tree does, and fetch little.
#include "client/load/saved_tree.h"

#include "absl/strings/str_join.h"
#include "client/state/flat_state.h"
#include "common/format/packed.h"
#include "common/plan/save_planner.h"
#include "common/plan/tree_parts.h"
#include "tests/support/arrays.h"
#include "tests/support/matchers.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

using Id = SavedTree::Id;

v1::Manifest TreeOf(const std::vector<State>& states) {
  PlanInputs inputs;
  for (const State& state : states) {
    const auto plan = EncodePlan(Must(FlattenForSave(state)));
    inputs.plans.push_back(Must(ParseLocalPlan(plan->bytes)));
    for (const auto& table : plan->tables)
      inputs.tables[table->fingerprint] = Must(ParseTable(table->bytes));
  }
  v1::Manifest tree;
  *tree.mutable_structure() = Must(PlanSave(inputs, false)).structure;
  for (v1::Layout& layout : *tree.mutable_structure()->mutable_layouts()) {
    layout.clear_boxes();
    layout.clear_ranks();
  }
  return tree;
}

class TreeServer {
 public:
  explicit TreeServer(const std::vector<State>& states) : parts_(TreeOf(states)) {}

  SavedTree Open(int rank, bool in_parts) {
    v1::StepRequest::Open request;
    request.set_in_parts(in_parts);
    const auto ask = [this, rank](const v1::StepRequest::Open& wanted) {
      v1::StepReply::Opened opened = parts_.Answer(wanted, rank)->opened();
      ++calls;
      bytes += opened.ByteSizeLong();
      return opened;
    };
    return Must(SavedTree::Open(ask(request), rank, [=](const std::string& name) mutable {
      request.set_name(name);
      return ask(request);
    }));
  }

  int calls = 0;
  size_t bytes = 0;

 private:
  const TreeParts parts_;
};

// Keys with dots make names that several paths share.
const std::array<Key, 6> kTreeKeys = {"a", "b", "a.b", "c", 1, "1"};

// `shape` decides what each path holds, which is the same on all ranks. `own` decides which paths
// this rank has.
State RandomTree(uint64_t shape, Dice& own, int depth, bool marked) {
  Dice kind(shape);
  if (depth == 3 || (depth > 0 && kind.OneIn(3))) {
    if (marked && own.OneIn(2)) return Floats(std::vector<float>(own.Roll(1, 3)));
    return kind.OneIn(2) ? State(7) : Floats(std::vector<float>(kind.Roll(1, 2)));
  }
  Mapping mapping;
  for (size_t k = 0; k < kTreeKeys.size(); ++k) {
    const bool marks = !marked && kind.OneIn(8);
    const bool is_everyones = kind.OneIn(6);
    if (kind.OneIn(3) || (!is_everyones && own.OneIn(2))) continue;
    State child = RandomTree(shape * 7 + k + 1, own, depth + 1, marked || marks);
    child.set_per_rank(marks);
    mapping[kTreeKeys[k]] = std::move(child);
  }
  return mapping;
}

std::string NodeText(const SavedTree& tree, Id id) {
  if (id == SavedTree::kRoot) return "";
  const SavedTree::Node& node = tree.node(id);
  const auto* name = std::get_if<std::string>(&node.key);
  const bool holds_data = node.leaf != nullptr && node.leaf->kind != Entry::Kind::kEmptyMapping;
  return absl::StrCat(NodeText(tree, node.parent), "/",
                      name != nullptr ? *name : absl::StrCat("#", std::get<int64_t>(node.key)),
                      node.own ? " own" : "", node.per_rank ? " marked" : "",
                      holds_data ? node.leaf->name + absl::StrJoin(node.leaf->shape, "x") : "");
}

// Walks down the tree at random, makes one query at each node, and returns the answers.
std::vector<std::string> Answers(SavedTree tree, uint64_t seed) {
  Dice dice(seed);
  std::vector<std::string> answers;
  const auto note = [&](const std::vector<Id>& ids) {
    answers.emplace_back("a list");
    for (const Id id : ids) answers.push_back(NodeText(tree, id));
  };
  Id id = SavedTree::kRoot;
  std::string name;
  for (int i = 0; i < 12; ++i) {
    const int64_t k = dice.Roll(0, 3);
    const std::optional<Id> child = Must(tree.Child(id, kTreeKeys[k]));
    const std::string below = name + std::get<std::string>(kTreeKeys[k]) + ".";
    if (dice.OneIn(6)) note(Must(tree.Under(below)));
    id = child.value_or(SavedTree::kRoot);
    name = child ? below : "";
    answers.push_back(NodeText(tree, id));
    const int64_t question = child ? dice.Roll(0, 6) : -1;
    if (question == 0) note(Must(tree.Children(id)));
    if (question == 1) note(Must(tree.OwnChildren(id)));
    if (question == 2) answers.emplace_back(Must(tree.IsLarge(id)) ? "large" : "small");
    if (question == 3) answers.emplace_back(Must(tree.IsShared(id)) ? "shared" : "alone");
    if (question == 4) answers.emplace_back(Must(tree.HasChildren(id)) ? "some" : "none");
  }
  return answers;
}

TEST(SavedTreeTest, PartsAnswerAsTheWholeDoes) {
  int fetches = 0;
  ForEachSeed(300, [&](uint64_t seed) {
    Dice dice(seed);
    std::vector<State> states(dice.Roll(2, 5));
    for (State& state : states) state = RandomTree(seed * 1000, dice, 0, false);
    TreeServer server(states);
    for (int rank = 0; rank <= std::ssize(states); ++rank) {
      for (uint64_t walk = 0; walk < 4; ++walk) {
        EXPECT_EQ(Answers(server.Open(rank, true), seed + walk),
                  Answers(server.Open(rank, false), seed + walk));
        server.calls -= 2;
      }
    }
    fetches += server.calls;
  });
  EXPECT_GT(fetches, 0);
}

// Returns the states of a job with eight ranks in each pipeline stage and a key for each rank's
// data loader.
std::vector<State> Pipelined(int ranks) {
  std::vector<State> states(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    for (int i = 0; i < 20; ++i)
      states[rank]["model"][absl::StrCat("stage", rank / 8, ".w", i)] = Floats({1, 2});
    states[rank]["loader"][absl::StrCat("rank_", rank)] = rank;
  }
  return states;
}

TEST(SavedTreeTest, ARankGetsNoMoreAsTheJobGrows) {
  const auto cost = [](int ranks, const std::string& stage) {
    TreeServer server(Pipelined(ranks));
    SavedTree tree = server.Open(3, true);
    const Id model = Must(tree.Child(SavedTree::kRoot, "model")).value();
    const Id loader = Must(tree.Child(SavedTree::kRoot, "loader")).value();
    for (int i = 0; i < 20; ++i) EXPECT_TRUE(Must(tree.Child(model, absl::StrCat(stage, ".w", i))));
    EXPECT_FALSE(Must(tree.Child(model, stage + ".absent")));
    for (int i = 0; i < 20; ++i) EXPECT_FALSE(Must(tree.Child(model, absl::StrCat("frozen.w", i))));
    EXPECT_FALSE(Must(tree.IsLarge(loader)));
    EXPECT_THAT(Must(tree.OwnChildren(loader)), SizeIs(1));
    return std::pair(server.calls, server.bytes);
  };
  for (const auto& [stage, calls] : {std::pair("stage0", 2), {"stage1", 3}}) {
    EXPECT_EQ(cost(512, stage).first, calls);
    EXPECT_LT(cost(512, stage).second, cost(16, stage).second + 64);
  }
}

TEST(SavedTreeTest, PartsOfAnotherVersionAreRefused) {
  v1::Manifest manifest = TreeOf(Pipelined(16));
  v1::StepRequest::Open request;
  request.set_in_parts(true);
  const v1::StepReply::Opened first = TreeParts(manifest).Answer(request, 0)->opened();
  manifest.mutable_commit()->set_id("another");
  const auto fetch = [&](const std::string&) {
    return TreeParts(manifest).Answer({}, 0)->opened();
  };
  EXPECT_THAT(Must(SavedTree::Open(first, 0, fetch)).Children(SavedTree::kRoot),
              Fails(Code::kUnavailable, "replaced"));
}

}  // namespace
}  // namespace shardkeep
