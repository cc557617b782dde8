// Runs: what to resume from, what to keep, and following one.
#include "client/inspect/describe.h"
#include "client/load/resume.h"
#include "client/python/native/call.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/lifecycle/follower.h"
#include "common/lifecycle/latest.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/store/open_store.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

nb::object FromPath(const std::optional<std::string>& path) {
  return path ? nb::object(ToBytes(*path)) : nb::none();
}

nb::list FromTexts(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(ToBytes(text));
  return list;
}

absl::StatusCode CodeNamed(const std::string& name) {
  for (int code = 0; code <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++code) {
    const auto known = static_cast<absl::StatusCode>(code);
    if (absl::StatusCodeToString(known) == name) return known;
  }
  return absl::StatusCode::kInternal;
}

struct BoundResumption {
  Connection* connection;
  Resumption resumption;
};

void BindResumption(nb::module_& module) {
  nb::class_<BoundResumption>(module, "Resumption")
      .def(
          "__init__",
          [](BoundResumption* self, Connection* connection, const nb::bytes& run, bool clean) {
            const Collectives ranks =
                connection != nullptr ? connection->client.collectives() : Collectives();
            new (self)
                BoundResumption{connection, {ranks, DefaultStores(), ToString(run), {clean}}};
          },
          "client"_a.none(), "run"_a, "clean"_a, nb::keep_alive<1, 2>())
      .def("first",
           [](BoundResumption& self) {
             return FromPath(
                 Call(self.connection).Run([&] { return self.resumption.First(absl::OkStatus); }));
           })
      .def("after",
           [](BoundResumption& self, const std::string& code, const nb::bytes& message) {
             const absl::Status failure(CodeNamed(code), ToString(message));
             return FromPath(
                 Call(self.connection).Run([&] { return self.resumption.After(failure); }));
           })
      .def("check_none_overwritten",
           [](BoundResumption& self, const std::vector<std::string>& missing) {
             Call(self.connection).Run([&] {
               return self.resumption.CheckNoneOverwritten(missing);
             });
           })
      .def_prop_ro("has_met_damage",
                   [](const BoundResumption& self) { return self.resumption.has_met_damage(); })
      .def("warnings",
           [](const BoundResumption& self) { return FromTexts(self.resumption.Warnings()); });
}

// The path or None, the warnings, and the code and the text of an error that follows them.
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
                        FromTexts({summary.warnings().begin(), summary.warnings().end()}),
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

}  // namespace

void BindRuns(nb::module_& module) {
  BindResumption(module);
  BindFollower(module);
  module.def("latest", &Latest);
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
