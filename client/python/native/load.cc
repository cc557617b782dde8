// Binds loading a checkpoint and reading its metadata.
#include <nanobind/stl/shared_ptr.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/environment.h"
#include "client/load/local_load.h"
#include "client/python/native/call.h"
#include "client/python/native/tier.h"
#include "client/rank.h"
#include "common/base/status.h"
#include "common/store/open_store.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

// Each requested value starts with this tag, and loses it when the load finds the value.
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
  fields["bytes_read"] = report.bytes_read;
  fields["bytes_from_peers"] = report.bytes_from_peers;
  fields["bytes_from_node"] = report.bytes_from_node;
  fields["warnings"] = report.warnings;
  return fields;
}

nb::dict LoadRequested(Connection* connection, const nb::bytes& path, const nb::callable& build,
                       const nb::callable& accept, int rank, bool allow_partial, bool strict_dtypes,
                       bool mark_damage, bool protect, const Tier* tier) {
  Call call(connection);
  std::vector<const State*> places;
  LoadOptions options{allow_partial, strict_dtypes};
  LoadExtras extras{mark_damage ? OnDamage::kMark : OnDamage::kOnlyFail};
  if (tier != nullptr) extras.copies = tier->reads;
  extras.build_target = [&](const std::shared_ptr<SavedTree>& tree, State& target) {
    tree->fetch() = [fetch = tree->fetch()](const std::string& name) {
      const nb::gil_scoped_release released;
      return fetch(name);
    };
    absl::Status built = call.CallBack([&] {
      target = Mapping();
      places.clear();
      for (const nb::handle request : build(tree)) {
        State* place = &target;
        for (const nb::handle key : request[0]) place = &(*place)[ToKey(key)];
        *place = ToState(request[1]);
        if (place->is<None>()) place->set_tag(kNotLoaded);
        places.push_back(place);
      }
    });
    if (tree->fetch_error().ok()) return built;
    call.Forget();
    return tree->fetch_error();
  };
  options.accept = [&](const State&) {
    return call.CallBack([&] {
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

// The advice covers whole pages, so that the kernel can merge it with that of neighbouring tensors.
void AdviseHugePages(uintptr_t address, size_t size_bytes) {
  const uintptr_t start = address - address % getpagesize();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives addresses as integers.
  madvise(reinterpret_cast<void*>(start), address + size_bytes - start, MADV_HUGEPAGE);
}

}  // namespace

void BindLoad(nb::module_& module) {
  module.def("advise_huge_pages", &AdviseHugePages);
  module.def("load", &LoadRequested, "client"_a.none(), "path"_a, "build"_a, "accept"_a, "rank"_a,
             "allow_partial"_a, "strict_dtypes"_a, "mark_damage"_a, "protect"_a,
             "tier"_a.none() = nb::none());
  module.def("read_metadata", [](const nb::bytes& path, int rank) {
    const std::string folder = ToString(path);
    Metadata metadata = Call().Run([&] { return ReadMetadata(folder); });
    const nb::list layouts = FromLayouts(metadata);
    return nb::make_tuple(SavedTree(std::move(metadata), rank), layouts);
  });
}

}  // namespace shardkeep::python
