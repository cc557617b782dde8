// Begins and ends a call that all ranks make together.
//
// A signal or a failed allocation can raise between any two steps of Python code. Whatever must
// happen exactly once in a call therefore happens here: the call is counted, its outcome is kept,
// and an asynchronous save learns whether its caller has returned. shardkeep/_runtime/calls.py
// has the rest.
#ifndef SHARDKEEP_CLIENT_PYTHON_NATIVE_ENTRY_H_
#define SHARDKEEP_CLIENT_PYTHON_NATIVE_ENTRY_H_

#include <future>
#include <optional>

#include "client/protocol/call_scope.h"
#include "client/python/native/bindings.h"

namespace shardkeep::python {

// Holds the state of one call. Every method needs the GIL.
class CallEntry {
 public:
  CallEntry(nb::object function, nb::object args, nb::object kwargs, nb::object outer);

  // Returns the innermost call that this thread is in.
  static CallEntry& Current();

  // Counts the call, unless that has been done. `counter` is an iterator of the group's numbers, or
  // None for a call with no group. A call within another on the same group shares its number.
  void Count(nb::handle counter);
  bool counted() const { return counter_.is_valid(); }
  CallState& state() { return Root().state_; }

  // From here on, the attempts of this thread on `connection` belong to this call.
  void Bind(nb::handle connection);

  // Returns the future for which this call's asynchronous save waits before it commits. The save
  // must not be committed unless the call returns normally.
  std::shared_future<absl::Status> CommitPermission();
  void SetStaged(std::shared_future<absl::Status> staged) { staged_ = std::move(staged); }
  // Lets the asynchronous save commit, or fails it with `status`. Only the first decision counts.
  void Decide(const absl::Status& status);

  // Ends the call. If its asynchronous save has not been allowed to commit, this fails the save and
  // waits until the save no longer reads the caller's tensors.
  void End();

  nb::object function, args, kwargs;
  // Holds the result of the call's last native step. It is null until that step has succeeded.
  nb::object result;

 private:
  CallEntry& Root() { return root_.is_valid() ? nb::cast<CallEntry&>(root_) : *this; }

  nb::object outer_;
  nb::object root_;
  nb::object counter_;
  nb::object connection_;
  CallState state_;
  std::optional<CallScope> scope_;
  std::optional<std::promise<absl::Status>> may_commit_;
  bool returned_ = false;
  std::shared_future<absl::Status> staged_;
};

}  // namespace shardkeep::python

#endif  // SHARDKEEP_CLIENT_PYTHON_NATIVE_ENTRY_H_
