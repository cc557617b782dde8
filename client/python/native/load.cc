// Loading, and looking at checkpoints.
#include <nanobind/stl/shared_ptr.h>

#include "client/environment.h"
#include "client/load/local_load.h"
#include "client/python/native/call.h"
#include "client/rank.h"
#include "common/base/status.h"
#include "common/format/names.h"
#include "common/plan/key_mismatch.h"
#include "common/store/open_store.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

// Stays on a value's place unless the value is loaded.
constexpr const char* kNotLoaded = "shardkeep.not_loaded";

nb::list FromLayouts(const Metadata& metadata) {
  nb::list layouts;
  for (const std::vector<StoredBox>& layout : metadata.layouts) {
    nb::list boxes;
    for (const StoredBox& stored : layout)
      boxes.append(nb::make_tuple(FromDims(stored.box.offsets), FromDims(stored.box.sizes)));
    layouts.append(boxes);
  }
  return layouts;
}

nb::dict FromReport(const LoadReport& report) {
  nb::list casts;
  for (const LoadReport::Cast& cast : report.cast) {
    casts.append(nb::make_tuple(cast.name, std::string(DTypeName(cast.from)),
                                std::string(DTypeName(cast.to)), cast.overflows));
  }
  nb::dict fields = FromInfo(report.checkpoint);
  fields["loaded"] = report.loaded;
  fields["missing"] = report.missing;
  fields["unused"] = report.unused;
  fields["cast"] = casts;
  fields["warnings"] = report.warnings;
  return fields;
}

nb::dict LoadWanted(Connection* connection, const nb::bytes& path, const nb::callable& build,
                    const nb::callable& accept, int rank, bool allow_partial, bool strict_dtypes,
                    bool note_damage, bool protect) {
  Call call(connection);
  std::vector<const State*> places;
  LoadOptions options{allow_partial, strict_dtypes};
  LoadExtras extras{note_damage ? OnDamage::kMark : OnDamage::kOnlyFail};
  extras.build_target = [&](const std::shared_ptr<SavedTree>& tree, State& target) {
    tree->fetch() = [fetch = tree->fetch()](const std::string& name) {
      const nb::gil_scoped_release released;
      return fetch(name);
    };
    absl::Status built = call.Back([&] {
      target = Mapping();
      places.clear();
      for (const nb::handle want : build(tree)) {
        State* place = &target;
        for (const nb::handle key : want[0]) place = &(*place)[ToKey(key)];
        *place = ToState(want[1]);
        if (place->is<None>()) place->set_tag(kNotLoaded);
        places.push_back(place);
      }
    });
    if (tree->fetch_error().ok()) return built;
    call.Forget();
    return tree->fetch_error();
  };
  options.accept = [&](const State&) {
    return call.Back([&] {
      nb::dict values;
      for (size_t i = 0; i < places.size(); ++i) {
        if (!places[i]->is<Tensor>() && places[i]->tag() != kNotLoaded)
          values[nb::int_(i)] = FromState(*places[i]);
      }
      accept(values);
    });
  };
  const std::string folder = ToString(path);
  State target;
  return FromReport(call.Run([&]() -> absl::StatusOr<LoadReport> {
    if (connection != nullptr) {
      return Rank::Of(connection->client).Load(folder, target, options, extras);
    }
    SK_ASSIGN_OR_RETURN(IoOptions io, IoOptionsFromEnvironment());
    io.interrupted = Call::Interrupted;
    SK_ASSIGN_OR_RETURN(LocalLoader loader,
                        LocalLoader::Open(StoreFor(folder), folder, io, protect));
    return loader.Load(target, options, rank, extras);
  }));
}

}  // namespace

void BindLoad(nb::module_& module) {
  module.def("load", &LoadWanted, "client"_a.none(), "path"_a, "build"_a, "accept"_a, "rank"_a,
             "allow_partial"_a, "strict_dtypes"_a, "note_damage"_a, "protect"_a);
  module.def("read_metadata", [](const nb::bytes& path, int rank) {
    const std::string folder = ToString(path);
    Metadata metadata = Call().Run([&] { return ReadMetadata(folder); });
    const nb::list layouts = FromLayouts(metadata);
    return nb::make_tuple(SavedTree(std::move(metadata), rank), layouts);
  });
  // Raises if a load of DCP's checkpoint must not go on. Otherwise gives its warning, or "".
  module.def("judge_keys", [](std::vector<std::string> missing, std::vector<std::string> unused,
                              std::vector<std::string> misfits, bool found_tensor, bool found_any,
                              bool allow_partial) {
    const KeyFindings findings{std::move(missing), std::move(unused), std::move(misfits),
                               found_tensor};
    Call().Run([&] { return JudgeKeys(findings, allow_partial); });
    return PartialLoadWarning(findings.missing, findings.unused, found_any);
  });
  module.def("describe_other_shape",
             [](const std::string& name, nb::handle saved, nb::handle wanted) {
               return DescribeMisfit(name, shardkeep::ToString(ToDims(saved)),
                                     shardkeep::ToString(ToDims(wanted)), true);
             });
  module.def("step_in_name", [](const nb::bytes& path) { return StepInName(ToString(path)); });
}

}  // namespace shardkeep::python
