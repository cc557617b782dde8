// Numbers the attempts of a call.
//
// The coordinator pairs the ranks' attempts by number. A call may take several attempts, and a rank
// that fails may stop after fewer attempts than the other ranks. So a rank counts its calls, not
// its attempts, and derives each attempt's number from the number of its call. However one call
// ends, the ranks then agree on the number of the next.
#ifndef SHARDKEEP_CLIENT_PROTOCOL_CALL_SCOPE_H_
#define SHARDKEEP_CLIENT_PROTOCOL_CALL_SCOPE_H_

#include <atomic>
#include <cstdint>

#include "common/protocol/messages.h"

namespace shardkeep {

// A rank's count of its calls.
using CallCounter = std::atomic<uint64_t>;

struct CallState {
  uint64_t number = 0;
  // How many attempts the call has begun.
  uint64_t attempts = 0;
  // True if the call's most recent attempt is a save.
  bool last_is_save = false;
  // True if the call's most recent attempt has failed and the coordinator has told every rank so.
  bool last_failed_for_all = false;

  uint64_t next_attempt() const { return number + attempts * kAttemptPartStride; }
  void BeginAttempt(bool is_save) {
    ++attempts;
    last_is_save = is_save;
    last_failed_for_all = false;
  }
};

// While a CallScope exists, all the attempts that this thread makes on one rank belong to one call.
// That includes calls that the program's callbacks make from within the call, because a rank that
// has already failed never reaches those callbacks.
class CallScope {
 public:
  // Counts a new call, unless this thread is already inside a call on the same rank.
  explicit CallScope(CallCounter& rank);
  // Enters a call that the Python package has already counted. `call` must outlive the scope.
  CallScope(const CallCounter& rank, CallState& call);
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope();

  CallState& call() const { return *call_; }

 private:
  const CallCounter* const rank_;
  CallState own_;
  CallState* call_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PROTOCOL_CALL_SCOPE_H_
