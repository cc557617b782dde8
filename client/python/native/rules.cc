// Binds the rules of a load that the package must apply itself: to DCP's checkpoints, which the
// library cannot read, and to values that only Python can decode.
#include "client/inspect/selection.h"
#include "client/load/export_names.h"
#include "client/load/saved_tree.h"
#include "client/python/native/call.h"
#include "common/base/limits.h"
#include "common/format/dtype.h"
#include "common/format/step_in_name.h"
#include "common/geometry/box.h"
#include "common/geometry/tiling.h"
#include "common/plan/key_mismatch.h"

namespace shardkeep::python {
namespace {

// Raises if the load must not go on. Otherwise returns its warning, or an empty string.
std::string CheckLoadedKeys(nb::handle missing, nb::handle unused, nb::handle misfits,
                            bool found_tensor, bool found_any, bool allow_partial) {
  const KeyFindings findings{ToNames(missing), ToNames(unused), ToNames(misfits), found_tensor};
  Call().Run([&] { return JudgeKeys(findings, allow_partial); });
  return PartialLoadWarning(findings.missing, findings.unused, found_any);
}

// Each of `pieces` is a pair of offsets and sizes.
bool CoversExactly(nb::handle shape, nb::handle pieces) {
  const Dims whole = ToDims(shape);
  std::vector<Box> boxes;
  for (const nb::handle piece : pieces) {
    Box box{ToDims(piece[0]), ToDims(piece[1])};
    if (Volume(box.sizes) == 0) continue;
    if (!CheckInBounds(box, whole).ok()) return false;
    boxes.push_back(std::move(box));
  }
  if (boxes.empty()) return Volume(whole) == 0;
  return CheckTiling(BoxIndex(std::move(boxes)), whole).exact();
}

// Returns the offsets and sizes of each box of SplitRange, with the index of its first element.
nb::list BoxesOfRange(nb::handle shape, int64_t begin, int64_t end) {
  const Dims whole = ToDims(shape);
  Call().Run([&] { return CheckShape(whole, 1); });
  if (begin < 0 || end < begin || end > Volume(whole)) {
    throw nb::value_error("the range lies outside the tensor");
  }
  nb::list boxes;
  SplitRange(whole, begin, end, [&](const Box& box, int64_t first) {
    boxes.append(nb::make_tuple(FromDims(box.offsets), FromDims(box.sizes), first));
  });
  return boxes;
}

void BindKeySelector(nb::module_& module) {
  nb::class_<KeySelector>(module, "KeySelector")
      .def("__init__",
           [](KeySelector* self, nb::handle keys) { new (self) KeySelector(ToNames(keys)); })
      .def("selects", [](KeySelector& self, nb::handle name) { return self.Selects(ToName(name)); })
      .def("is_ancestor", [](const KeySelector& self,
                             nb::handle name) { return self.ancestors().contains(ToName(name)); })
      .def("ancestors",
           [](const KeySelector& self) {
             return std::vector<std::string>(self.ancestors().begin(), self.ancestors().end());
           })
      .def("subtree_names", &KeySelector::SubtreeNames)
      .def("unmatched", &KeySelector::Unmatched);
}

}  // namespace

void BindRules(nb::module_& module) {
  BindKeySelector(module);
  module.attr("MAX_NESTING") = kMaxNesting;
  module.attr("SUBCLASS_TAG_PREFIX") = kSubclassTagPrefix;
  std::vector<std::string> wrapper_parts(kWrapperParts.begin(), kWrapperParts.end());
  wrapper_parts.emplace_back(kModulePart);
  module.attr("WRAPPER_PARTS") = wrapper_parts;
  module.def("judge_keys", &CheckLoadedKeys);
  module.def("describe_other_shape",
             [](const std::string& name, nb::handle saved, nb::handle wanted) {
               return DescribeMisfit(name, shardkeep::ToString(ToDims(saved)),
                                     shardkeep::ToString(ToDims(wanted)), true);
             });
  module.def("boxes_of_range", &BoxesOfRange);
  module.def("covers_exactly", &CoversExactly);
  module.def("is_castable", [](const std::string& dtype) {
    const std::optional<DType> known = DTypeFromName(dtype);
    return known && IsCastable(*known);
  });
  module.def("are_one_series", [](const nb::bytes& first, const nb::bytes& second) {
    const std::optional<std::string> series = SeriesOf(ToString(first));
    return series && series == SeriesOf(ToString(second));
  });
  module.def("step_in_name", [](const nb::bytes& path) { return StepInName(ToString(path)); });
}

}  // namespace shardkeep::python
