// Runs: what to resume from, and what to keep.
#include "client/python/native/call.h"
#include "client/run/resume.h"
#include "common/base/status.h"
#include "common/run/listing.h"
#include "common/storage/path.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

Collectives RanksOf(Connection* connection) {
  return connection != nullptr ? connection->client.collectives() : Collectives();
}

nb::list Candidates(Connection* connection, const nb::bytes& path) {
  const std::string run = ToString(path);
  nb::list candidates;
  for (const std::string& candidate : Call(connection).Run([&] {
         return AgreeOnCandidates(RanksOf(connection), LocalStorage(), run, absl::OkStatus);
       })) {
    candidates.append(ToBytes(candidate));
  }
  return candidates;
}

void CheckFallback(Connection* connection, const std::vector<nb::bytes>& paths,
                   const std::vector<std::string>& missing) {
  std::vector<std::string> damaged(paths.size());
  std::transform(paths.begin(), paths.end(), damaged.begin(), ToString);
  Call(connection).Run([&] {
    return CheckNoneOverwritten(RanksOf(connection), LocalStorage(), damaged, missing);
  });
}

nb::list ListResumable(const nb::bytes& path) {
  const std::string run = ToString(path);
  const auto list = [&]() -> absl::StatusOr<std::vector<Listed>> {
    SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(run));
    SK_ASSIGN_OR_RETURN(const std::vector<Listed> listing, ListRunToResume(LocalStorage(), clean));
    return ResumeOrder(listing);
  };
  nb::list order;
  for (const Listed& listed : Call().Run(list)) {
    const bool damaged = absl::IsDataLoss(listed.status());
    order.append(nb::make_tuple(ToBytes(listed.path), damaged ? listed.summary.error() : ""));
  }
  return order;
}

}  // namespace

void BindRuns(nb::module_& module) {
  module.attr("RESUME_LISTINGS") = kResumeListings;
  module.def("list_resumable", &ListResumable);
  module.def("agree_on_candidates", &Candidates, "client"_a.none(), "run"_a);
  module.def("check_none_overwritten", &CheckFallback, "client"_a.none(), "damaged"_a, "missing"_a);
  module.def("set_retention", [](const nb::bytes& path, uint32_t last, uint32_t every,
                                 uint32_t best, const std::string& metric, bool maximize) {
    const std::string run = ToString(path);
    Call().Run([&] { return SetRetention(run, {last, every, best, metric, maximize}); });
  });
  module.def("set_pin", [](const nb::bytes& path, bool pinned) {
    const std::string folder = ToString(path);
    Call().Run([&] { return pinned ? Pin(folder) : Unpin(folder); });
  });
}

}  // namespace shardkeep::python
