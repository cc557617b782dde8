#include "tests/support/sample_state.h"

#include "absl/strings/escaping.h"
#include "client/state/flat_state.h"
#include "tests/support/arrays.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

Array Pattern(DType dtype, const Dims& shape) {
  Array array{dtype, shape, {}};
  ForEachIndex(shape, [&](const Dims&) {
    for (int64_t i = 0; i < ElementBytes(dtype); ++i) {
      const size_t at = array.bytes.size();
      array.bytes += static_cast<char>(dtype == DType::kBool ? at % 2 : (at * 7 + at / 251) % 256);
    }
  });
  return array;
}

}  // namespace

State SampleState(int rank, int world_size) {
  const auto cut = [&](const Array& array, const std::vector<std::vector<Box>>& by_rank) {
    return world_size == 1 ? array.HoldWhole() : array.Hold(by_rank[rank]);
  };
  State state;
  // This tensor gives one file more than one checksum block.
  state["model"]["rows"] =
      cut(Pattern(DType::kFloat32, {36, 512}), {{{{0, 0}, {33, 512}}}, {{{33, 0}, {3, 512}}}, {}});
  state["model"]["grid"] =
      cut(Pattern(DType::kBFloat16, {4, 6}),
          {{{{0, 0}, {2, 3}}, {{2, 3}, {2, 3}}}, {{{0, 3}, {2, 3}}}, {{{2, 0}, {2, 3}}}});
  state["model"].set_tag("OrderedDict");
  for (int i = 0; i <= static_cast<int>(DType::kUInt7); ++i) {
    const auto dtype = static_cast<DType>(i);
    state["dtypes"][std::string(DTypeName(dtype))] = Pattern(dtype, {2}).HoldWhole();
  }
  state["scalar"] = Pattern(DType::kInt64, {}).HoldWhole();
  state["nothing"] = Pattern(DType::kFloat16, {0, 3}).HoldWhole();
  state["a"]["b"] = Floats({1});
  state["a.b"] = Floats({2});
  state["keys"] = Mapping{{3, "number"}, {"3", "text"}, {"empty", Mapping()}};
  state["list"] = List{{Floats({3}), Tuple{{Floats({4}), 5}}}};
  state["values"] = List{{None(), true, -7, UINT64_MAX, 0.1, "h\u00e9", Bytes{{'\0', '\xff'}},
                          Blob{"blob"}, Tuple(), Mapping{{"x", 1}}}};
  state["own"] =
      PerRank(Mapping{{"rank", rank}, {"rng", Floats({0.5F + static_cast<float>(rank)})}});
  return state;
}

std::vector<std::string> LeavesAsText(const State& state) {
  std::vector<std::string> lines;
  const FlatState flat = Must(FlattenForSave(state));
  for (const FlatState::Part& part : flat.parts) {
    for (int i = 0; i < part.table.rows_size(); ++i) {
      const v1::Table::Row& row = part.table.rows(i);
      std::string bytes = part.rows[i].value;
      for (const View& view : part.rows[i].views) bytes.append(view.data, Extent(view));
      lines.push_back(
          absl::StrCat(row.leaf().ShortDebugString(), " ",
                       part.table.slots(static_cast<int>(row.slot())).ShortDebugString(), " ",
                       absl::BytesToHexString(bytes)));
    }
  }
  return lines;
}

}  // namespace shardkeep
