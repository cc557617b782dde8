// Handles the GIL, signals and errors where Python calls the library and the library calls back.
#ifndef SHARDKEEP_CLIENT_PYTHON_NATIVE_CALL_H_
#define SHARDKEEP_CLIENT_PYTHON_NATIVE_CALL_H_

#include "absl/functional/function_ref.h"
#include "client/io/interruption.h"
#include "client/python/native/bindings.h"
#include "common/base/stop_scope.h"

namespace shardkeep::python {

// Stands for one call from Python. It must be made and destroyed while the GIL is held.
class Call {
 public:
  // `connection` is null for work that this process does alone.
  explicit Call(const Connection* connection = nullptr);
  Call(const Call&) = delete;
  ~Call();

  // Runs `work` without the GIL, and returns its value or raises its error.
  template <typename Work>
  auto Run(const Work& work) {
    auto result = [&] {
      const nb::gil_scoped_release released;
      // Ctrl-C ends the wait for an object store that is away.
      Interruption interruption(Interrupted);
      const StopScope scope(
          [&] { return interruption.Fired() ? Interruption::Error() : absl::OkStatus(); });
      return work();
    }();
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      Check(result);
    } else {
      Check(result.status());
      return *std::move(result);
    }
  }

  // Runs Python code from within Run. An exception becomes a status that can be sent to all ranks.
  // The exception is also kept, as the cause of the error that this rank will raise.
  absl::Status CallBack(absl::FunctionRef<void()> work);
  // Does the same for an exception that Python has already caught.
  absl::Status Keep(nb::handle exception);

  // Drops the kept exception. Use it when that exception only passed on an error of the library.
  void Forget();

  // Runs Python's signal handlers, and returns true if one raises. It is IoOptions::interrupted.
  static bool Interrupted();
  static void FindMainThread();

 private:
  void Check(const absl::Status& status) const;

  const Connection* const connection_;
  Call* const outer_;
  nb::object raised_ = nb::none();
  bool in_signal_handler_ = false;
  bool interrupted_ = false;
};

}  // namespace shardkeep::python

#endif  // SHARDKEEP_CLIENT_PYTHON_NATIVE_CALL_H_
