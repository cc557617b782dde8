// Lets a storage call that waits or retries for long find out that its result is no longer wanted.
#ifndef SHARDKEEP_COMMON_BASE_STOP_SCOPE_H_
#define SHARDKEEP_COMMON_BASE_STOP_SCOPE_H_

#include <functional>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace shardkeep {

inline constexpr absl::Duration kStopPollInterval = absl::Milliseconds(50);

// While a StopScope exists, CheckNotStopped on the same thread returns the result of its function.
class StopScope {
 public:
  explicit StopScope(std::function<absl::Status()> check)
      : check_(std::move(check)), outer_(std::exchange(innermost_, this)) {}
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope() {
    // Fibers that share a thread may end their scopes in any order.
    StopScope** link = &innermost_;
    while (*link != this) link = &(*link)->outer_;
    *link = outer_;
  }

 private:
  friend absl::Status CheckNotStopped();

  static inline thread_local StopScope* innermost_ = nullptr;
  const std::function<absl::Status()> check_;
  StopScope* outer_;
};

inline absl::Status CheckNotStopped() {
  return StopScope::innermost_ != nullptr ? StopScope::innermost_->check_() : absl::OkStatus();
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_STOP_SCOPE_H_
