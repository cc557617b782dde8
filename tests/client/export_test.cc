#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class ExportTest : public testing::Test {
 protected:
  // Saves a small tensor under each name.
  void SaveNames(const std::vector<std::string>& names) {
    State state;
    for (const std::string& name : names) state[name] = Floats({1});
    SaveAlone(cluster_, path_, state);
  }

  std::vector<std::string> ExportedNames(const ExportOptions& options = {}) {
    const std::string out = absl::StrCat(out_, ++exports_);
    report_ = Must(Export(path_, out, options));
    std::vector<std::string> names;
    const Metadata exported = Must(ReadMetadata(out));
    names.reserve(exported.entries.size());
    for (const Entry& entry : exported.entries) names.push_back(entry.name);
    return names;
  }

  int exports_ = 0;
  ExportReport report_;
  Cluster cluster_;
  const std::string path_ = cluster_.Path("step-1");
  const std::string out_ = cluster_.Path("new/out");
};

TEST_F(ExportTest, ShardsBecomeWholeTensorsUnderTheirNames) {
  std::vector<State> states;
  for (State& half : Halves(3)) {
    half["b"] = Floats({1, 2, 3, 4});
    half["version"] = 2;
    states.emplace_back(Mapping{{"model", half}, {"other", Floats({9})}});
  }
  Must(Job(cluster_, 2).Save(path_, states)[0]);
  const ExportReport report = Must(Export(path_, out_, {.prefix = "model", .max_file_bytes = 20}));
  EXPECT_THAT(report.skipped, ElementsAre("model.version"));
  EXPECT_THAT(NamesIn(out_),
              ElementsAre("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                          "model.safetensors.index.json"));
  State state = Must(Read(out_));
  EXPECT_THAT(state.as<Mapping>(), SizeIs(2));
  EXPECT_THAT(FloatsOf(state["w"]), ElementsAre(3, 3, 3, 3));
  EXPECT_THAT(FloatsOf(state["b"]), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(Export(path_, out_), Fails(Code::kAlreadyExists));
}

TEST_F(ExportTest, ATensorLargerThanTheBufferIsExact) {
  Dice dice(1);
  const Array small = Array::Random(DType::kInt64, {3}, dice);
  const Array large = Array::Random(DType::kInt16, {7, 1001, 10007}, dice);
  const auto view = [](const Array& array) {
    return Tensor::View(array.dtype, array.shape, const_cast<char*>(array.bytes.data()));
  };
  SaveAlone(cluster_, path_, Mapping{{"large", view(large)}, {"small", view(small)}});
  Must(Export(path_, out_));
  State state = Must(Read(out_));
  EXPECT_TRUE(small.IsIn(state["small"].as<Tensor>()));
  EXPECT_EQ(large.bytes.compare(0, large.bytes.size(),
                                static_cast<char*>(state["large"].as<Tensor>().shards[0].data),
                                large.bytes.size()),
            0);
}

TEST_F(ExportTest, WrappersPartsGoAtAnyDepth) {
  SaveNames({"module._orig_mod.module.h.0._checkpoint_wrapped_module._fsdp_wrapped_module.w",
             "module._orig_mod.module.head.module.w",
             "module._orig_mod.module.my_orig_mod.module"});
  EXPECT_THAT(ExportedNames(), ElementsAre("h.0.w", "head.w", "my_orig_mod.module"));
  EXPECT_THAT(report_.stripped, ElementsAre("_checkpoint_wrapped_module", "_fsdp_wrapped_module",
                                            "_orig_mod", "module"));
  EXPECT_THAT(report_.warnings, IsEmpty());
  EXPECT_THAT(ExportedNames({.verbatim = true}), Each(HasSubstr("module._orig_mod.module.")));
}

TEST_F(ExportTest, AModuleThatMayBeTheModelsOwnStaysWithAWarning) {
  SaveNames({"module.layers.0.module.w", "n_averaged"});
  EXPECT_THAT(ExportedNames(), ElementsAre("module.layers.0.module.w", "n_averaged"));
  EXPECT_THAT(report_.warnings, ElementsAre(HasSubstr("--strip module")));
  EXPECT_THAT(ExportedNames({.exclude = {"n_averaged"}}), ElementsAre("layers.0.module.w"));
  EXPECT_THAT(ExportedNames({.strip = {"module"}}), ElementsAre("layers.0.w", "n_averaged"));
  EXPECT_THAT(Export(path_, out_, {.strip = {"mod"}}), Fails(Code::kInvalidArgument, "'mod'"));
}

TEST_F(ExportTest, TwoTensorsNeverGetOneName) {
  SaveNames({"m._orig_mod.w", "m.w", "n.__metadata__"});
  EXPECT_THAT(Export(path_, out_, {.prefix = "m"}),
              Fails(Code::kInvalidArgument, "'m._orig_mod.w' and 'm.w'", "--verbatim"));
  EXPECT_THAT(Export(path_, out_, {.prefix = "n"}), Fails(Code::kInvalidArgument, "reserved"));
  EXPECT_THAT(NamesIn(cluster_.root()), ElementsAre("step-1"));
  EXPECT_THAT(ExportedNames({.prefix = "m", .exclude = {"m.w"}}), ElementsAre("w"));
}

TEST_F(ExportTest, KeysAreExcludedByTheirSavedOrExportedNames) {
  SaveNames({"model.h.1.w", "model.h.10.w", "model._orig_mod.head.w"});
  EXPECT_THAT(ExportedNames({.prefix = "model", .exclude = {"model.h.1", "head"}}),
              ElementsAre("h.10.w"));
  EXPECT_THAT(report_.excluded, ElementsAre("model.h.1.w", "model._orig_mod.head.w"));
  EXPECT_THAT(Export(path_, out_, {.exclude = {"hed"}}), Fails(Code::kInvalidArgument, "'hed'"));
  EXPECT_THAT(Export(path_, out_, {.exclude = {""}}), Fails(Code::kInvalidArgument, "empty"));
  EXPECT_THAT(Export(path_, out_, {.exclude = {"model"}}),
              Fails(Code::kInvalidArgument, "no tensor"));
}

TEST_F(ExportTest, AnOptimizerIsLeftOutOnlyBesideTheModelsOwnKeys) {
  const State one = Mapping{{"w", Floats({1})}};
  SaveAlone(cluster_, path_,
            Mapping{{"h.w", Floats({1})}, {"optimizer", one}, {"train_state", one}});
  EXPECT_THAT(ExportedNames(), ElementsAre("h.w"));
  EXPECT_THAT(report_.excluded, ElementsAre("optimizer.w", "train_state.w"));
  EXPECT_THAT(ExportedNames({.verbatim = true}), SizeIs(3));

  SaveAlone(cluster_, path_, Mapping{{"model", one}, {"optimizer", one}, {"step", Floats({1})}});
  EXPECT_THAT(ExportedNames(), ElementsAre("model.w", "optimizer.w", "step"));
  EXPECT_THAT(report_.warnings, ElementsAre(HasSubstr("--prefix model")));
}

TEST_F(ExportTest, DamageLeavesNothingBehind) {
  SaveAlone(cluster_, path_, Mapping{{"w", Floats({1, 2})}});
  FlipBits(ShardFilesUnder(path_)[0], 4096, 1);
  EXPECT_THAT(Export(path_, out_), Fails(Code::kDataLoss, "'w'"));
  EXPECT_THAT(NamesIn(cluster_.root()), ElementsAre("step-1"));
}

}  // namespace
}  // namespace shardkeep
