// Counts this process's preemptions, and turns signals into them.
#ifndef SHARDKEEP_CLIENT_SCHEDULE_PREEMPTION_H_
#define SHARDKEEP_CLIENT_SCHEDULE_PREEMPTION_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardkeep {

// Preemptions returns how often Preempt has been called. PreemptionsAnswered returns how many of
// those calls have led to a save, and AnswerPreemptions sets that count.
uint64_t Preemptions();
uint64_t PreemptionsAnswered();
void AnswerPreemptions(uint64_t count);

// Returns InvalidArgument for a signal that cannot stand for a preemption, such as a signal that
// cannot be caught or that a fault raises.
absl::Status CheckSignals(const std::vector<int>& signals);

// Parses a list of signal names such as "TERM,USR1", with or without "SIG", or the word "none".
// Returns InvalidArgument for any other name.
absl::StatusOr<std::vector<int>> ParseSignals(absl::string_view names);

// While a SignalTrap exists, each of its signals calls Preempt and then the handler that the signal
// had before, if any. In a forked child, the signals do what they did before the trap.
class SignalTrap {
 public:
  // `signals` must have passed CheckSignals.
  explicit SignalTrap(std::vector<int> signals);
  SignalTrap(const SignalTrap&) = delete;
  ~SignalTrap();

 private:
  const std::vector<int> signals_;
};

// Call this in a process that the process `rank` needs until its last save, such as a data loader's
// worker. From then on, the calling process ignores a preemption signal for which the rank has a
// handler, unless the rank or the process itself sent the signal.
void LeavePreemptionsTo(pid_t rank);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_SCHEDULE_PREEMPTION_H_
