// Counts this process's preemptions, and turns signals into them.
#ifndef SHARDKEEP_CLIENT_SCHEDULE_PREEMPTION_H_
#define SHARDKEEP_CLIENT_SCHEDULE_PREEMPTION_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardkeep {

// How often Preempt has been called, and how many of those calls a save has answered.
uint64_t Preemptions();
uint64_t PreemptionsAnswered();
void AnswerPreemptions(uint64_t count);

// InvalidArgument for a signal that cannot be caught, or that a fault raises.
absl::Status CheckSignals(const std::vector<int>& signals);

// "TERM,USR1", with or without "SIG", or "none".
absl::StatusOr<std::vector<int>> ParseSignals(absl::string_view names);

// While one lives, its signals call Preempt, and then the handler that they had before, if any.
// In a forked child they do what they did before.
class SignalTrap {
 public:
  // They have passed CheckSignals.
  explicit SignalTrap(std::vector<int> signals);
  SignalTrap(const SignalTrap&) = delete;
  ~SignalTrap();

 private:
  const std::vector<int> signals_;
};

// For a process that `rank` needs until its last save, such as a data loader's worker. From now on
// it ignores a preemption signal if the rank has a handler for that signal, unless the rank itself
// sent it.
void LeavePreemptionsTo(pid_t rank);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_SCHEDULE_PREEMPTION_H_
