#include "client/pace/preemption.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "shardkeep/client.h"

namespace shardkeep {
namespace {

constexpr std::array kCatchable = {SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1, SIGUSR2,
                                   SIGALRM, SIGTERM, SIGURG,  SIGXCPU, SIGPWR};

std::atomic<uint64_t> preemptions = 0;
std::atomic<uint64_t> preemptions_answered = 0;

struct Trapped {
  int traps = 0;
  // It stays if a later handler may still pass the signal on to ours.
  bool installed = false;
  // The rest is written only while our handler is not installed.
  pid_t owner = 0;
  struct sigaction before {};
};
std::mutex trapped_mu;
std::array<Trapped, NSIG> trapped;

bool IsFunction(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

void OnSignal(int signal, siginfo_t* info, void* context) {
  const struct sigaction& before = trapped[signal].before;
  const bool is_ours = getpid() == trapped[signal].owner;
  if (is_ours) Preempt();
  if (IsFunction(before)) {
    (before.sa_flags & SA_SIGINFO) != 0 ? before.sa_sigaction(signal, info, context)
                                        : before.sa_handler(signal);
  } else if (!is_ours) {
    // A pool of workers is ended with SIGTERM, and its owner waits for that.
    sigaction(signal, &before, nullptr);
    raise(signal);
  }
}

}  // namespace

void Preempt() { ++preemptions; }

uint64_t Preemptions() { return preemptions; }

uint64_t PreemptionsAnswered() { return preemptions_answered; }

void AnswerPreemptions(uint64_t count) { preemptions_answered = count; }

absl::Status CheckSignals(const std::vector<int>& signals) {
  for (const int signal : signals) {
    if (std::count(kCatchable.begin(), kCatchable.end(), signal) > 0) continue;
    return Invalid("the signal ", signal, " cannot stand for a preemption");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int>> ParseSignals(absl::string_view names) {
  const std::string upper = absl::AsciiStrToUpper(names);
  std::vector<int> signals;
  if (upper == "NONE") return signals;
  for (absl::string_view name : absl::StrSplit(upper, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    const auto* found = std::find_if(kCatchable.begin(), kCatchable.end(), [&](int signal) {
      return absl::StripPrefix(name, "SIG") == sigabbrev_np(signal);
    });
    if (found == kCatchable.end()) {
      return Invalid(Quoted(name), " is not a signal such as TERM or USR1, or 'none'");
    }
    signals.push_back(*found);
  }
  return signals;
}

SignalTrap::SignalTrap(std::vector<int> signals) : signals_(std::move(signals)) {
  const std::lock_guard lock(trapped_mu);
  for (const int signal : signals_) {
    Trapped& state = trapped[signal];
    ++state.traps;
    if (std::exchange(state.installed, true)) continue;
    state.owner = getpid();
    sigaction(signal, nullptr, &state.before);
    struct sigaction ours {};
    ours.sa_sigaction = OnSignal;
    // Python's handlers count on system calls being interrupted.
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK |
                    (IsFunction(state.before) ? state.before.sa_flags & SA_RESTART : SA_RESTART);
    sigaction(signal, &ours, nullptr);
  }
}

SignalTrap::~SignalTrap() {
  const std::lock_guard lock(trapped_mu);
  for (const int signal : signals_) {
    Trapped& state = trapped[signal];
    struct sigaction current {};
    sigaction(signal, nullptr, &current);
    if (--state.traps > 0 || (IsFunction(current) && current.sa_sigaction != OnSignal)) continue;
    if (IsFunction(current)) sigaction(signal, &state.before, nullptr);
    state.installed = false;
  }
}

}  // namespace shardkeep
