#include "client/python/native/entry.h"

#include "absl/cleanup/cleanup.h"
#include "client/rank.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

// The innermost call of this thread. The frame of Invoke owns the reference.
thread_local PyObject* current_entry = nullptr;

// A function that all ranks call together. Its attributes `_run` and `_recover` do the work.
struct CountedFunction {};

nb::object Invoke(nb::handle function, const nb::args& args, const nb::kwargs& kwargs,
                  nb::handle uncounted) {
  PyObject* const outer = current_entry;
  const nb::object object =
      nb::cast(new CallEntry(nb::borrow(function), args, kwargs,
                             outer != nullptr ? nb::borrow(outer) : nb::object()),
               nb::rv_policy::take_ownership);
  auto& entry = nb::cast<CallEntry&>(object);
  current_entry = object.ptr();
  const absl::Cleanup leave = [&] {
    current_entry = outer;
    // If the recovery has failed too, the call has no number yet. The next call gives it one.
    if (!entry.counted() && PyList_Append(uncounted.ptr(), object.ptr()) != 0) PyErr_Clear();
    entry.End();
    if (PyObject_SetAttrString(object.ptr(), "call", Py_None) != 0) PyErr_Clear();
  };
  nb::object result;
  nb::object failure;
  try {
    result = function.attr("_run")(object);
  } catch (const nb::python_error& error) {
    failure = nb::borrow(error.value());
  }
  if (failure.is_valid()) result = function.attr("_recover")(object, failure);
  entry.Decide(absl::OkStatus());
  return result;
}

}  // namespace

CallEntry::CallEntry(nb::object function, nb::object args, nb::object kwargs, nb::object outer)
    : function(std::move(function)),
      args(std::move(args)),
      kwargs(std::move(kwargs)),
      outer_(std::move(outer)) {}

CallEntry& CallEntry::Current() {
  if (current_entry == nullptr) throw std::logic_error("this needs a call that has been counted");
  return nb::cast<CallEntry&>(nb::handle(current_entry));
}

void CallEntry::Count(nb::handle counter) {
  if (counted()) return;
  for (nb::handle outer = outer_; outer.is_valid(); outer = nb::cast<CallEntry&>(outer).outer_) {
    if (nb::cast<CallEntry&>(outer).counter_.is(counter)) root_ = nb::borrow(outer);
  }
  if (!root_.is_valid() && !counter.is_none()) {
    state_.number = nb::cast<uint64_t>(counter.attr("__next__")());
  }
  counter_ = nb::borrow(counter);
}

void CallEntry::Bind(nb::handle connection) {
  CallEntry& root = Root();
  if (root.connection_.is(connection)) return;
  root.scope_.emplace(Rank::Of(nb::cast<Connection&>(connection).client).calls(), root.state_);
  root.connection_ = nb::borrow(connection);
}

std::shared_future<absl::Status> CallEntry::CommitPermission() {
  return may_commit_.emplace().get_future();
}

void CallEntry::Decide(const absl::Status& status) {
  if (!may_commit_) return;
  returned_ = status.ok();
  may_commit_->set_value(status);
  may_commit_.reset();
}

void CallEntry::End() {
  Decide(absl::CancelledError("it was interrupted"));
  if (!returned_ && staged_.valid()) {
    const nb::gil_scoped_release released;
    staged_.wait();
  }
  scope_.reset();
  connection_.reset();
  result.reset();
  // A traceback may keep the entry, and must not keep the state or make a cycle through it.
  if (counted()) args = kwargs = nb::none();
}

void BindEntry(nb::module_& module) {
  const nb::list uncounted;
  module.attr("uncounted") = uncounted;
  module.def("current_entry", [] {
    CallEntry::Current();
    return nb::borrow(current_entry);
  });
  nb::class_<CountedFunction>(module, "CountedFunction", nb::dynamic_attr(),
                              nb::is_weak_referenceable())
      .def(nb::init<>())
      .def("__call__", [list = nb::handle(uncounted)](nb::handle self, const nb::args& args,
                                                      const nb::kwargs& kwargs) {
        return Invoke(self, args, kwargs, list);
      });
  nb::class_<CallEntry>(module, "Entry", nb::dynamic_attr())
      .def_ro("function", &CallEntry::function)
      .def_ro("args", &CallEntry::args)
      .def_ro("kwargs", &CallEntry::kwargs)
      .def("count", &CallEntry::Count, "counter"_a.none())
      .def("bind", &CallEntry::Bind)
      .def("run_last_step",
           [](CallEntry& self, const nb::callable& step) { return self.result = step(); })
      .def_prop_ro("has_result", [](const CallEntry& self) { return self.result.is_valid(); })
      .def_prop_ro(
          "result",
          [](const CallEntry& self) { return self.result.is_valid() ? self.result : nb::none(); })
      .def_prop_ro("last_is_save", [](CallEntry& self) { return self.state().last_is_save; })
      .def_prop_ro("last_failed_for_all",
                   [](CallEntry& self) { return self.state().last_failed_for_all; })
      .def("cancel", [](CallEntry& self,
                        const std::string& cause) { self.Decide(absl::InternalError(cause)); })
      .def("give_up", [](CallEntry& self) {
        CallState& state = self.state();
        const uint64_t attempt = state.next_attempt();
        state.BeginAttempt(/*is_save=*/false);
        state.last_failed_for_all = true;
        return attempt;
      });
}

}  // namespace shardkeep::python
