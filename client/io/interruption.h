// Periodically asks the program whether it wants a call to stop.
#ifndef SHARDKEEP_CLIENT_IO_INTERRUPTION_H_
#define SHARDKEEP_CLIENT_IO_INTERRUPTION_H_

#include <chrono>
#include <functional>
#include <thread>

#include "absl/status/status.h"

namespace shardkeep {

// An Interruption must be created on the thread that makes the call. On any other thread it never
// fires.
class Interruption {
 public:
  // `poll` is IoOptions::interrupted.
  explicit Interruption(std::function<bool()> poll = nullptr) : poll_(std::move(poll)) {}

  // Returns true if the program wants the call to stop. Once the result is true, it stays true.
  bool Fired() {
    if (!poll_ || std::this_thread::get_id() != caller_) return false;
    if (const auto now = std::chrono::steady_clock::now();
        !fired_ && now - polled_at_ >= kInterval) {
      fired_ = poll_();
      polled_at_ = now;
    }
    return fired_;
  }

  static absl::Status Error() { return absl::CancelledError("it was interrupted"); }

  static constexpr std::chrono::milliseconds kInterval{50};

 private:
  std::function<bool()> poll_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point polled_at_ = std::chrono::steady_clock::now();
  bool fired_ = false;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_INTERRUPTION_H_
