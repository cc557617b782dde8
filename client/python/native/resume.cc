// Binds ResumeRun, for load_latest.
#include "client/load/resume.h"

#include "absl/cleanup/cleanup.h"
#include "client/python/native/call.h"
#include "client/python/native/entry.h"
#include "client/python/native/tier.h"
#include "common/protocol/operator_text.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

// Returns the status for which a CheckpointError stands. It runs no Python code, so no signal
// handler can raise within it.
absl::Status StatusOfError(nb::handle error) {
  const nb::object message = nb::steal(PyUnicode_EncodeFSDefault(error.attr("message").ptr()));
  if (!message.is_valid()) throw nb::python_error();
  const auto name = nb::cast<std::string>(error.attr("code"));
  absl::StatusCode code = absl::StatusCode::kInternal;
  for (int number = 1; number <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++number) {
    const auto known = static_cast<absl::StatusCode>(number);
    if (absl::StatusCodeToString(known) == name) code = known;
  }
  return {code, ToString(nb::bytes(message))};
}

// `prepare` takes a checkpoint's path and, for a load from the nodes, the tier. It returns a
// PreparedLoad. This function calls that object's `last_step` itself. No Python code therefore runs
// after the ranks have agreed on success, where an exception would fail one rank alone.
//
// Returns None for a new run, and otherwise the PreparedLoad, its step's result, the warnings and
// the checkpoint's level.
nb::object Resume(Connection* connection, const nb::bytes& path, bool clean,
                  const nb::callable& prepare, const nb::callable& log_damage, Tier* tier) {
  const nb::object checkpoint_error =
      nb::module_::import_("shardkeep._errors").attr("CheckpointError");
  const CallState& state = CallEntry::Current().state();
  nb::object prepared;
  nb::object result;
  // The failure of the latest load, in both of its forms.
  absl::Status failure;
  std::exception_ptr raised;

  // Any exception but a load's CheckpointError passes through ResumeRun to the caller.
  const auto load = [&](const std::string& checkpoint, const Tier* from) {
    const nb::gil_scoped_acquire acquired;
    try {
      prepared = prepare(ToBytes(checkpoint), nb::cast(from, nb::rv_policy::reference));
      result = prepared.attr("last_step")();
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      if (!error.matches(checkpoint_error)) throw;
      raised = std::current_exception();
      return failure = StatusOfError(error.value());
    }
  };
  const auto load_copy = [&](const std::string& checkpoint, CopyReads& reads) {
    tier->reads = &reads;
    const absl::Cleanup forget = [&] { tier->reads = nullptr; };
    return load(checkpoint, tier);
  };
  ResumeSteps steps;
  steps.load = [&](const std::string& checkpoint) { return load(checkpoint, nullptr); };
  steps.failed_on_all_ranks = [&] { return connection == nullptr || state.last_failed_for_all; };
  steps.missing_keys = [&] {
    const nb::gil_scoped_acquire acquired;
    return nb::cast<std::vector<std::string>>(prepared.attr("report_of")(result).attr("missing"));
  };
  if (connection == nullptr || connection->client.rank() == 0) {
    steps.log_damage = [&](const std::string& message) {
      const nb::gil_scoped_acquire acquired;
      log_damage(ToBytes(message));
    };
  }

  const std::string run = ToString(path);
  const Collectives ranks =
      connection != nullptr ? connection->client.collectives() : Collectives();
  const std::optional<Resumed> resumed = Call(connection).Run([&] {
    auto outcome = tier != nullptr ? tier->runner->Restore(ranks, {clean}, steps, load_copy)
                                   : ResumeRun(ranks, DefaultStores(), run, {clean}, steps);
    // The exception knows more than its status: its cause, its ranks and the missing keys.
    if (raised && outcome.status() == failure) std::rethrow_exception(raised);
    return outcome;
  });
  if (!resumed) return nb::none();
  return nb::make_tuple(prepared, result, ToBytesList(resumed->warnings), EnumWord(resumed->level));
}

}  // namespace

void BindResume(nb::module_& module) {
  module.def("resume", &Resume, "client"_a.none(), "run"_a, "clean"_a, "prepare"_a, "log_damage"_a,
             "tier"_a.none());
}

}  // namespace shardkeep::python
