// Crossing between Python and the library: the GIL, signals and errors.
#ifndef SHARDKEEP_CLIENT_PYTHON_NATIVE_CALL_H_
#define SHARDKEEP_CLIENT_PYTHON_NATIVE_CALL_H_

#include "absl/functional/function_ref.h"
#include "client/python/native/bindings.h"

namespace shardkeep::python {

// One call from Python. Made and destroyed with the GIL.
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
      return work();
    }();
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      Check(result);
    } else {
      Check(result.status());
      return *std::move(result);
    }
  }

  // From within Run: runs Python code. Its exception becomes an error that all ranks can be told,
  // and is kept for this rank's own.
  absl::Status Back(absl::FunctionRef<void()> work);
  // The same for an exception that Python has caught already.
  absl::Status Keep(nb::handle exception);

  // Drops the exception that was kept, as one that only passed on an error of the library's.
  void Forget();

  // For IoOptions::interrupted: runs Python's signal handlers, and is true if one raises.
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
