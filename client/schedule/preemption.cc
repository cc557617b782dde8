#include "client/schedule/preemption.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdio>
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

struct NamedSignal {
  absl::string_view name;
  int number;
};
constexpr std::array<NamedSignal, 10> kCatchable = {{{"HUP", SIGHUP},
                                                     {"INT", SIGINT},
                                                     {"QUIT", SIGQUIT},
                                                     {"USR1", SIGUSR1},
                                                     {"USR2", SIGUSR2},
                                                     {"ALRM", SIGALRM},
                                                     {"TERM", SIGTERM},
                                                     {"URG", SIGURG},
                                                     {"XCPU", SIGXCPU},
                                                     {"PWR", SIGPWR}}};

std::atomic<uint64_t> preemptions = 0;
std::atomic<uint64_t> preemptions_answered = 0;

struct Trapped {
  int traps = 0;
  // True while our handler is installed. It stays true after the last trap is gone if a handler
  // that was set later may still pass the signal on to ours.
  bool installed = false;
  // The fields below are written only while our handler is not installed.
  pid_t owner = 0;
  struct sigaction before {};
};
std::mutex trapped_mu;
std::array<Trapped, NSIG> trapped;

bool IsFunction(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

// Does what `action` would have done with the signal.
void PassOn(const struct sigaction& action, int signal, siginfo_t* info, void* context) {
  if (IsFunction(action)) {
    (action.sa_flags & SA_SIGINFO) != 0 ? action.sa_sigaction(signal, info, context)
                                        : action.sa_handler(signal);
  } else {
    sigaction(signal, &action, nullptr);
    raise(signal);
  }
}

void OnSignal(int signal, siginfo_t* info, void* context) {
  const struct sigaction& before = trapped[signal].before;
  const bool is_ours = getpid() == trapped[signal].owner;
  if (is_ours) Preempt();
  // A forked child must still die of the signal, because a pool's workers are ended with SIGTERM
  // and their parent waits for them.
  if (IsFunction(before) || !is_ours) PassOn(before, signal, info, context);
}

// The state that LeavePreemptionsTo sets up for the signal handler.
struct {
  pid_t rank = 0;
  std::array<char, 32> status_path{};
  std::array<struct sigaction, NSIG> before{};
} helper;

// Returns true if the rank has a handler for `signal`. The rank may set its handler long after its
// workers have started, so this reads /proc each time. Safe in a signal handler.
bool RankCatches(int signal) {
  std::array<char, 8192> status{};
  const int file = open(helper.status_path.data(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  std::ignore = read(file, status.data(), status.size() - 1);
  close(file);
  constexpr const char* kField = "SigCgt:\t";
  const char* const field = std::strstr(status.data(), kField);
  uint64_t caught = 0;
  if (field != nullptr) std::from_chars(field + std::strlen(kField), &status.back(), caught, 16);
  return (caught >> (signal - 1) & 1) != 0;
}

void OnSignalInHelper(int signal, siginfo_t* info, void* context) {
  const int error = errno;
  const bool is_meant = info->si_pid == helper.rank || info->si_pid == getpid();
  if (is_meant || !RankCatches(signal)) PassOn(helper.before[signal], signal, info, context);
  errno = error;
}

}  // namespace

void LeavePreemptionsTo(pid_t rank) {
  helper.rank = rank;
  std::snprintf(helper.status_path.data(), helper.status_path.size(), "/proc/%d/status", rank);
  struct sigaction ours {};
  ours.sa_sigaction = OnSignalInHelper;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  // Fall back on the defaults if the environment is invalid. The rank reports that error.
  const ClientOptions options = ClientOptions::FromEnvironment().value_or(ClientOptions());
  for (const int signal : options.preemption_signals) {
    struct sigaction before {};
    sigaction(signal, &ours, &before);
    if (before.sa_sigaction != OnSignalInHelper) helper.before[signal] = before;
  }
}

void Preempt() { ++preemptions; }

uint64_t Preemptions() { return preemptions; }

uint64_t PreemptionsAnswered() { return preemptions_answered; }

void AnswerPreemptions(uint64_t count) { preemptions_answered = count; }

absl::Status CheckSignals(const std::vector<int>& signals) {
  for (const int signal : signals) {
    const auto is_it = [&](const NamedSignal& known) { return known.number == signal; };
    if (std::any_of(kCatchable.begin(), kCatchable.end(), is_it)) continue;
    return Invalid("the signal ", signal, " cannot stand for a preemption");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int>> ParseSignals(absl::string_view names) {
  const std::string upper = absl::AsciiStrToUpper(names);
  std::vector<int> signals;
  if (upper == "NONE") return signals;
  for (absl::string_view name : absl::StrSplit(upper, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    const auto* found = std::find_if(
        kCatchable.begin(), kCatchable.end(),
        [&](const NamedSignal& known) { return absl::StripPrefix(name, "SIG") == known.name; });
    if (found == kCatchable.end()) {
      return Invalid(Quoted(name), " is not a signal such as TERM or USR1, or 'none'");
    }
    signals.push_back(found->number);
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
    // Keep a previous handler's SA_RESTART setting, because Python's handlers rely on system calls
    // being interrupted.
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
