// Binds the memory tier. Its saves are bound in client.cc, and its resumes in resume.cc.
#include "client/python/native/tier.h"

#include "client/python/native/call.h"
#include "common/base/status.h"
#include "common/base/units.h"
#include "common/protocol/operator_text.h"

namespace shardkeep::python {
namespace {

Tier* OpenTier(Connection& connection, const nb::bytes& run, const nb::bytes& folder,
               uint64_t budget_bytes, int64_t durable_steps) {
  const TierOptions options{ToString(run), ToString(folder), budget_bytes, durable_steps};
  return new Tier(connection, Call().Run([&] {
    return TierRunner::Open(Rank::Of(connection.client), options);
  }));
}

void RunOnTier(const Tier& tier, absl::FunctionRef<absl::Status(MemoryTier&)> work) {
  Call(&tier.connection).Run([&] {
    SK_RETURN_IF_ERROR(Rank::Of(tier.connection.client).CheckProcess());
    return work(tier.runner->tier());
  });
}

}  // namespace

Tier::~Tier() {
  // In a forked child the runner's thread does not exist, so the runner is never destroyed.
  if (!Rank::Of(connection.client).CheckProcess().ok()) new (std::nothrow) std::shared_ptr(runner);
}

void BindTier(nb::module_& module) {
  module.def("parse_size",
             [](const std::string& text) { return Call().Run([&] { return ParseSize(text); }); });
  module.def("open_tier", &OpenTier, nb::keep_alive<0, 1>());
  nb::class_<FastSave>(module, "FastSaveJob").def_prop_ro("level", [](const FastSave& self) {
    return EnumWord(self.job.level->load());
  });
  nb::class_<Tier>(module, "Tier")
      .def("new_job",
           [](const Tier& self, bool must_flush) {
             return FastSave{self.runner, {must_flush}};
           })
      .def("hurry", [](const Tier& self) { self.runner->tier().Hurry(); })
      .def("cancel_flushes",
           [](const Tier& self, bool spare_needed) {
             self.runner->tier().CancelFlushes(spare_needed);
           })
      .def("await_flushes", [](const Tier& self) { RunOnTier(self, &MemoryTier::AwaitFlushes); })
      .def("close",
           [](const Tier& self, bool clear) {
             RunOnTier(self, [&](MemoryTier& tier) { return tier.Close(clear); });
           })
      .def("take_warnings",
           [](const Tier& self) { return ToBytesList(self.runner->tier().TakeWarnings()); });
}

}  // namespace shardkeep::python
