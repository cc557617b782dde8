#include "client/coordinator/private_coordinator.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <iostream>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "client/coordinator/descriptor.h"
#include "client/coordinator/program.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

// A coordinator that dies this soon after a restart is not started again.
constexpr absl::Duration kShortestLife = absl::Seconds(1);
constexpr size_t kMaxGreetingBytes = 4096;

absl::StatusOr<Pipe> OpenPipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  return Pipe{OwnedDescriptor(ends[0]), OwnedDescriptor(ends[1])};
}

// Returns the first line that arrives on `pipe`, or as much of it as arrives before the pipe
// closes.
absl::StatusOr<std::string> ReadGreeting(const OwnedDescriptor& pipe, absl::Duration timeout,
                                         Interruption& interruption) {
  const absl::Time deadline = absl::Now() + timeout;
  std::string text;
  while (!absl::StrContains(text, '\n') && text.size() < kMaxGreetingBytes) {
    if (interruption.Fired()) return Interruption::Error();
    if (absl::Now() > deadline) {
      return absl::UnavailableError("the private coordinator did not start within " +
                                    absl::FormatDuration(timeout));
    }
    if (!pipe.Await(POLLIN, absl::FromChrono(Interruption::kInterval))) continue;
    std::array<char, 256> buffer{};
    const ssize_t size = read(pipe.fd(), buffer.data(), buffer.size());
    if (size <= 0) break;
    text.append(buffer.data(), size);
  }
  return text.substr(0, text.find('\n'));
}

// Waits for the child to end, and returns its exit status or the negated number of its signal. The
// result is 0 if the program has collected the child itself, or ignores SIGCHLD.
int AwaitChild(pid_t child, int flags) {
  siginfo_t info{};
  while (waitid(P_PID, child, &info, WEXITED | flags) != 0 && errno == EINTR) {
  }
  return info.si_code == CLD_EXITED ? info.si_status : -info.si_status;
}

}  // namespace

class PrivateCoordinator::Supervisor {
 public:
  explicit Supervisor(Options options)
      : options_(std::move(options)), token_(RandomId() + RandomId()) {}

  // Starts the process and waits until it listens. After an error, the caller must call Collect.
  absl::Status Launch(Interruption interruption) {
    SK_ASSIGN_OR_RETURN(const OwnedDescriptor output, Spawn());
    SK_ASSIGN_OR_RETURN(const std::string greeting,
                        ReadGreeting(output, options_.start_timeout, interruption));
    absl::string_view rest = greeting;
    const bool listens = absl::ConsumePrefix(&rest, "listening on ");
    const absl::StatusOr<Address> address = ParseAddress(rest);
    if (!listens || !address.ok()) {
      return absl::UnavailableError(
          absl::StrCat("the private coordinator could not start on ", options_.hosts.listen,
                       "; its message is on this process's standard error"));
    }
    port_ = address->port;
    return absl::OkStatus();
  }

  // Restarts the process whenever it dies, until RequestStop is called.
  void Run() {
    absl::Time restarted_at = absl::InfinitePast();
    while (true) {
      // The child stays a zombie until Collect, so that Kill cannot hit a reused process id.
      const int status = AwaitChild(pid(), WNOWAIT);
      Collect();
      if (stopping_ || absl::Now() - restarted_at < kShortestLife) break;
      Log(Severity::kWarning,
          absl::StrCat("the private coordinator ended with status ", status, "; restarting it"));
      if (const absl::Status started = Launch(Interruption([this] { return stopping_.load(); }));
          !started.ok()) {
        Kill();
        Collect();
        if (!stopping_) Log(Severity::kError, std::string(started.message()));
        break;
      }
      if (stopping_) RequestStop();
      restarted_at = absl::Now();
    }
    ended_.Notify();
  }

  // A byte on standard input ends the coordinator. Closing the pipe would not be enough, because a
  // forked child of this process may hold it open.
  void RequestStop() {
    stopping_ = true;
    const std::lock_guard lock(mu_);
    if (is_running_) std::ignore = write(input_.write_end.fd(), "\n", 1);
  }

  void Kill() {
    const std::lock_guard lock(mu_);
    if (is_running_) kill(pid_, SIGKILL);
  }

  // Waits for a process that has ended or has been killed.
  void Collect() {
    std::unique_lock lock(mu_);
    if (!std::exchange(is_running_, false)) return;
    lock.unlock();
    AwaitChild(pid(), 0);
  }

  bool AwaitEnd(absl::Duration timeout) { return ended_.WaitForNotificationWithTimeout(timeout); }

  void Log(Severity severity, const std::string& message) const {
    if (options_.log) return options_.log(severity, message);
    std::cerr << "shardkeep: " + message + "\n";
  }

  pid_t pid() const { return pid_; }
  const CoordinatorHosts& hosts() const { return options_.hosts; }
  PrivateEndpoint endpoint() const { return {options_.hosts.advertised, port_, token_}; }

 private:
  std::vector<std::string> Command() const {
    std::vector<std::string> command = {options_.program};
    const auto add = [&](const char* flag, std::string value) {
      command.insert(command.end(), {flag, std::move(value)});
    };
    add("--private", absl::StrCat(getpid()));
    add("--listen", Address{hosts().listen, port_}.ToString());
    // Other users can read a command line, so the token goes through a pipe.
    add("--token-file", "/dev/stdin");
    add("--root", "/");
    add("--log-format", "text");
    command.insert(command.end(), {"--quiet", "--advertise"});
    command.insert(command.end(), hosts().advertised.begin(), hosts().advertised.end());
    if (hosts().listen == kAllInterfaces) command.emplace_back(kLoopbackHost);
    return command;
  }

  // Returns the pipe from the new process's standard output.
  absl::StatusOr<OwnedDescriptor> Spawn() {
    SK_ASSIGN_OR_RETURN(Pipe input, OpenPipe());
    SK_ASSIGN_OR_RETURN(Pipe output, OpenPipe());
    const std::string line = token_ + "\n";
    if (write(input.write_end.fd(), line.data(), line.size()) != std::ssize(line)) {
      return absl::ErrnoToStatus(errno, "cannot pass the token to the private coordinator");
    }
    SK_ASSIGN_OR_RETURN(const pid_t child, SpawnCoordinatorProgram(Command(), input.read_end.fd(),
                                                                   output.write_end.fd()));
    const std::lock_guard lock(mu_);
    pid_ = child;
    is_running_ = true;
    input_ = std::move(input);
    return std::move(output.read_end);
  }

  const Options options_;
  const std::string token_;
  std::atomic<int> port_ = 0;
  std::atomic<pid_t> pid_ = 0;
  std::atomic<bool> stopping_ = false;
  absl::Notification ended_;

  // Guards the two members below.
  std::mutex mu_;
  // True from the start of the process until Collect.
  bool is_running_ = false;
  // Both ends stay open, so that a write to a dead coordinator raises no SIGPIPE.
  Pipe input_;
};

absl::StatusOr<std::unique_ptr<PrivateCoordinator>> PrivateCoordinator::Start(
    Options options, Interruption interruption) {
  const auto supervisor = std::make_shared<Supervisor>(std::move(options));
  absl::Status status = supervisor->Launch(std::move(interruption));
  if (status.ok()) {
    try {
      return std::unique_ptr<PrivateCoordinator>(new PrivateCoordinator(supervisor));
    } catch (const std::system_error& error) {
      status = absl::UnavailableError(absl::StrCat("cannot start a thread: ", error.what()));
    }
  }
  supervisor->Kill();
  supervisor->Collect();
  return absl::IsCancelled(status) ? status : absl::UnavailableError(status.message());
}

PrivateCoordinator::PrivateCoordinator(std::shared_ptr<Supervisor> supervisor)
    : parent_(getpid()),
      supervisor_(std::move(supervisor)),
      thread_(std::make_unique<std::thread>([shared = supervisor_] { shared->Run(); })) {}

PrivateCoordinator::~PrivateCoordinator() { Stop(); }

PrivateEndpoint PrivateCoordinator::endpoint() const { return supervisor_->endpoint(); }

PrivateEndpoint PrivateCoordinator::local_endpoint() const {
  PrivateEndpoint local = endpoint();
  if (supervisor_->hosts().listen == kAllInterfaces) local.hosts = {kLoopbackHost};
  return local;
}

pid_t PrivateCoordinator::pid() const { return supervisor_->pid(); }

void PrivateCoordinator::Stop(absl::Duration timeout) {
  // A forked child has no supervising thread, and the coordinator belongs to its parent.
  if (getpid() != parent_) std::ignore = thread_.release();
  const std::unique_ptr<std::thread> thread = std::move(thread_);
  if (!thread) return;
  supervisor_->RequestStop();
  if (supervisor_->AwaitEnd(timeout)) return thread->join();
  // A process that hangs in the kernel survives even SIGKILL, so nothing waits for this one.
  thread->detach();
  supervisor_->Kill();
  supervisor_->Log(Severity::kError, absl::StrCat("the private coordinator, process ", pid(),
                                                  ", does not stop; killing it"));
}

}  // namespace shardkeep
