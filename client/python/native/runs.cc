// Binds the functions about runs: the latest checkpoint, retention, pins, scores and following.
// It also binds side files.
#include "client/inspect/describe.h"
#include "client/python/native/call.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/lifecycle/follower.h"
#include "common/lifecycle/latest.h"
#include "common/lifecycle/local_run_manager.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/store/open_store.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

nb::object FromPath(const std::optional<std::string>& path) {
  return path ? nb::object(ToBytes(*path)) : nb::none();
}

// Returns the path or None, the warnings, a status code and an error message. The error is not
// raised here, so that the caller can give the warnings first.
nb::tuple Latest(const nb::bytes& path, bool clean) {
  const std::string given = ToString(path);
  const v1::RunSummary summary = Call().Run([&]() -> absl::StatusOr<v1::RunSummary> {
    SK_ASSIGN_OR_RETURN(const std::string run, CleanPath(given));
    const absl::StatusOr<std::vector<Listed>> listing =
        ListRunToResume(StoreFor(run), run, {clean});
    if (absl::IsNotFound(listing.status())) return v1::RunSummary();
    SK_RETURN_IF_ERROR(listing.status());
    return SummarizeRun(StoreFor(run), run, *listing, {clean});
  });
  std::optional<std::string> latest;
  if (summary.has_latest()) latest = PathFromText(summary.latest().path()).value();
  return nb::make_tuple(FromPath(latest),
                        ToBytesList({summary.warnings().begin(), summary.warnings().end()}),
                        absl::StatusCodeToString(static_cast<absl::StatusCode>(summary.code())),
                        ToBytes(summary.error()));
}

void BindFollower(nb::module_& module) {
  nb::class_<Follower>(module, "Follower")
      .def(
          "__init__",
          [](Follower* self, const nb::bytes& path, std::optional<int64_t> after,
             uint32_t max_waiting, double lease_s) {
            const std::string run = ToString(path);
            new (self) Follower(Call().Run([&] {
              return Follower::Start(StoreFor(run), run,
                                     {after, max_waiting, absl::Seconds(lease_s)});
            }));
          },
          "run"_a, "after"_a.none(), "max_waiting"_a, "lease_s"_a)
      .def_prop_ro("protects_waiting", &Follower::protects_waiting)
      .def("next", [](Follower& self) -> nb::object {
        const std::optional<Follower::Taken> taken = Call().Run([&] { return self.Next(); });
        if (!taken) return nb::none();
        const ListedCheckpoint listed = DescribeListed(taken->checkpoint);
        nb::dict fields = FromInfo(listed.info);
        fields["metrics"] = listed.info.metrics;
        fields["scores"] = listed.scores;
        fields["protected"] = taken->is_protected;
        return fields;
      });
}

absl::Status CheckNotPinned(const std::string& given) {
  SK_ASSIGN_OR_RETURN(const std::string path, CleanPath(given));
  SK_ASSIGN_OR_RETURN(const std::string resolved, DefaultStores().Resolve(path));
  return Annotate(StoreFor(path).CheckReplaceable(resolved),
                  absl::StrCat("save of ", Printable(path), " failed"));
}

// Returns "removed", "spared" or "not ours", and the reason for sparing.
nb::tuple Discard(const nb::bytes& path) {
  using Discarded = RunManager::Discarded;
  const std::string given = ToString(path);
  const Discarded done = Call().Run([&]() -> absl::StatusOr<Discarded> {
    SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(given));
    return LocalRunManager().manager().Discard(clean);
  });
  if (done.result == Discarded::kSpared) return nb::make_tuple("spared", ToBytes(done.reason));
  return nb::make_tuple(done.result == Discarded::kRemoved ? "removed" : "not ours", ToBytes(""));
}

void BindSideFiles(nb::module_& module) {
  module.def("read_side_files", [](const nb::bytes& path) {
    const std::string folder = ToString(path);
    nb::dict files;
    for (const auto& [name, bytes] : Call().Run([&] { return ReadSideFiles(folder); })) {
      files[nb::cast(name)] = ToBytes(bytes);
    }
    return files;
  });
  module.def("restore_side_files", [](const nb::bytes& path) {
    const std::string folder = ToString(path);
    return Call().Run([&] { return RestoreSideFiles(folder); });
  });
}

}  // namespace

void BindRuns(nb::module_& module) {
  BindFollower(module);
  BindSideFiles(module);
  module.def("latest", &Latest);
  module.def("discard", &Discard);
  module.def("clean_path", [](const nb::bytes& path) {
    const std::string given = ToString(path);
    return ToBytes(Call().Run([&] { return CleanPath(given); }));
  });
  module.def("check_not_pinned", [](const nb::bytes& path) {
    const std::string folder = ToString(path);
    Call().Run([&] { return CheckNotPinned(folder); });
  });
  module.def("set_retention", [](const nb::bytes& path, uint32_t last, uint32_t every,
                                 uint32_t best, const std::string& metric, bool maximize) {
    const std::string run = ToString(path);
    Call().Run([&] { return SetRetention(run, {last, every, best, metric, maximize}); });
  });
  module.def("set_pin", [](const nb::bytes& path, bool pinned) {
    const std::string folder = ToString(path);
    Call().Run([&] { return pinned ? Pin(folder) : Unpin(folder); });
  });
  module.def("set_score", [](const nb::bytes& path, const std::string& id, const std::string& name,
                             double value) {
    const std::string folder = ToString(path);
    Call().Run([&] { return SetScore(folder, id, name, value); });
  });
}

}  // namespace shardkeep::python
