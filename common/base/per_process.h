// Keeps state that a forked child must not share with its parent.
#ifndef SHARDKEEP_COMMON_BASE_PER_PROCESS_H_
#define SHARDKEEP_COMMON_BASE_PER_PROCESS_H_

#include <unistd.h>

#include <atomic>
#include <memory>

namespace shardkeep {

// Returns this process's one `State`, which is never destroyed. A forked child gets a new one, and
// never touches its parent's, whose locks may be held by threads that the child lacks.
template <typename State>
State& PerProcess() {
  struct Owned {
    pid_t pid = getpid();
    State state;
  };
  static std::atomic<Owned*> current = nullptr;
  Owned* found = current;
  if (found != nullptr && found->pid == getpid()) return found->state;
  auto made = std::make_unique<Owned>();
  return current.compare_exchange_strong(found, made.get()) ? made.release()->state : found->state;
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_PER_PROCESS_H_
