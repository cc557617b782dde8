#include "client/python/native/call.h"

namespace shardkeep::python {
namespace {

thread_local Call* current_call = nullptr;
// Only the main thread runs signal handlers, so no other thread takes the GIL to check for signals.
uint64_t main_thread = 0;

nb::object ErrorsFunction(const char* name) {
  return nb::module_::import_("shardkeep._errors").attr(name);
}

nb::bytes MessageOf(const absl::Status& status) { return ToBytes(std::string(status.message())); }

[[noreturn]] void Raise(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

}  // namespace

Call::Call(const Connection* connection) : connection_(connection), outer_(current_call) {
  if (outer_ != nullptr && outer_->in_signal_handler_) {
    throw std::runtime_error(
        "a signal handler cannot call Shardkeep while it interrupts another call; set a flag in "
        "the handler, and save from the training loop");
  }
  current_call = this;
}

Call::~Call() { current_call = outer_; }

void Call::FindMainThread() {
  main_thread =
      nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
}

bool Call::Interrupted() {
  Call* call = current_call;
  if (call == nullptr || PyThread_get_thread_ident() != main_thread) return false;
  const nb::gil_scoped_acquire acquired;
  call->in_signal_handler_ = true;
  if (!call->interrupted_ && PyErr_CheckSignals() != 0) {
    call->interrupted_ = true;
    call->raised_ = nb::borrow(nb::python_error().value());
  }
  call->in_signal_handler_ = false;
  return call->interrupted_;
}

absl::Status Call::CallBack(absl::FunctionRef<void()> work) {
  const nb::gil_scoped_acquire acquired;
  try {
    work();
    return absl::OkStatus();
  } catch (const nb::python_error& error) {
    return Keep(error.value());
  }
}

absl::Status Call::Keep(nb::handle exception) {
  if (!interrupted_) raised_ = nb::borrow(exception);
  try {
    return absl::InternalError(nb::cast<std::string>(ErrorsFunction("describe")(exception)));
  } catch (const nb::python_error& error) {
    if (!interrupted_ && !error.matches(PyExc_Exception)) raised_ = nb::borrow(error.value());
    return absl::InternalError("it raised an exception, and then another");
  }
}

void Call::Forget() {
  const nb::gil_scoped_acquire acquired;
  if (!interrupted_) raised_ = nb::none();
}

void Call::Check(const absl::Status& status) const {
  if (interrupted_) Raise(raised_);
  if (status.ok()) return;
  nb::list failures;
  for (const Failure& failure : FailuresOf(status)) {
    failures.append(nb::make_tuple(failure.ranks, absl::StatusCodeToString(failure.cause.code()),
                                   MessageOf(failure.cause)));
  }
  std::string message(status.message());
  const bool unanswered = absl::IsUnavailable(status) || absl::IsUnknown(status);
  if (connection_ != nullptr && unanswered && failures.empty()) message += connection_->hint;
  const KeyMismatch keys = KeyMismatchOf(status).value_or(KeyMismatch());
  Raise(ErrorsFunction("from_native")(
      absl::StatusCodeToString(status.code()), ToBytes(message), failures,
      connection_ != nullptr ? connection_->client.rank() : 0, raised_, keys.missing, keys.unused));
}

}  // namespace shardkeep::python
