// Loading, and looking at checkpoints.
#include "absl/cleanup/cleanup.h"
#include "client/load/local_load.h"
#include "client/python/native/call.h"
#include "client/rank.h"
#include "common/base/status.h"
#include "common/format/names.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

// Stays on a value's place unless the value is loaded.
constexpr const char* kNotLoaded = "shardkeep.not_loaded";

nb::dict FromMetadata(const Metadata& metadata) {
  // As in _collector.py.
  const absl::Cleanup resume = [was_enabled = PyGC_Disable()] {
    if (was_enabled != 0) PyGC_Enable();
  };
  nb::list entries;
  for (const Entry& entry : metadata.entries) {
    nb::list path;
    for (const PathStep& step : entry.path) {
      path.append(nb::make_tuple(FromKey(step.key), static_cast<int>(step.container),
                                 step.container_tag, step.per_rank));
    }
    entries.append(nb::make_tuple(entry.name, path, static_cast<int>(entry.kind),
                                  std::string(DTypeName(entry.dtype)), FromDims(entry.shape),
                                  entry.tag, entry.holders, entry.layout));
  }
  nb::list layouts;
  for (const std::vector<StoredBox>& layout : metadata.layouts) {
    nb::list boxes;
    for (const StoredBox& stored : layout)
      boxes.append(nb::make_tuple(FromDims(stored.box.offsets), FromDims(stored.box.sizes)));
    layouts.append(boxes);
  }
  nb::list holders;
  for (const std::vector<RankRange>& ranges : metadata.holders) {
    nb::list pairs;
    for (const RankRange& range : ranges) pairs.append(nb::make_tuple(range.first, range.last));
    holders.append(pairs);
  }
  nb::dict fields = FromInfo(metadata.info);
  fields["holders"] = holders;
  fields["entries"] = entries;
  fields["layouts"] = layouts;
  return fields;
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
                    bool note_damage) {
  Call call(connection);
  std::vector<const State*> places;
  LoadOptions options{allow_partial, strict_dtypes};
  LoadExtras extras{note_damage ? OnDamage::kLeaveNote : OnDamage::kOnlyFail};
  options.build_target = [&](const Metadata& metadata, State& target) {
    return call.Back([&] {
      target = Mapping();
      places.clear();
      for (const nb::handle want : build(FromMetadata(metadata))) {
        State* place = &target;
        for (const nb::handle key : want[0]) place = &(*place)[ToKey(key)];
        *place = ToState(want[1]);
        if (place->is<None>()) place->set_tag(kNotLoaded);
        places.push_back(place);
      }
    });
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
    SK_ASSIGN_OR_RETURN(LocalLoader loader, LocalLoader::Open(LocalStorage(), folder,
                                                              {.interrupted = Call::Interrupted}));
    return loader.Load(target, options, rank, extras);
  }));
}

}  // namespace

void BindLoad(nb::module_& module) {
  module.def("load", &LoadWanted, "client"_a.none(), "path"_a, "build"_a, "accept"_a, "rank"_a,
             "allow_partial"_a, "strict_dtypes"_a, "note_damage"_a);
  module.def("read_metadata", [](const nb::bytes& path) {
    const std::string folder = ToString(path);
    return FromMetadata(Call().Run([&] { return ReadMetadata(folder); }));
  });
  module.def("step_in_name", [](const nb::bytes& path) { return StepInName(ToString(path)); });
}

}  // namespace shardkeep::python
