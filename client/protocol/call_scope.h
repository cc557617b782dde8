// Numbers the attempts of a call.
//
// The coordinator pairs the ranks' attempts by number. A call may take several attempts, and a rank
// that fails may stop after fewer than the others. So a rank counts its calls, not its attempts,
// and each attempt's number starts from that of its call. The next call is then in step however
// this one has ended.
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
  // How many attempts it has begun.
  uint64_t attempts = 0;
  // The last of those is a save.
  bool last_is_save = false;
  // The last of those has failed, and the coordinator has told every rank so.
  bool last_failed_for_all = false;

  uint64_t next_attempt() const { return number + attempts * kAttemptPartStride; }
  void BeginAttempt(bool is_save) {
    ++attempts;
    last_is_save = is_save;
    last_failed_for_all = false;
  }
};

// While it lives, the attempts that this thread makes on one rank belong to one call. That includes
// the calls that the program's own functions make within it, which a rank that has failed never
// reaches.
class CallScope {
 public:
  // Counts a new call, unless this thread is within one on that rank.
  explicit CallScope(CallCounter& rank);
  // For a call that the Python package has counted. `call` must outlive the scope.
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
