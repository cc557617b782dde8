// shardkeepd: the coordinator.
#include <CLI/CLI.hpp>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "common/base/token.h"
#include "common/storage/storage.h"
#include "server/base/log.h"
#include "server/daemon.h"

namespace {

// Each rank has a connection, and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

int Complain(const absl::Status& status) {
  std::cerr << "shardkeepd: " << status.message() << "\n";
  return 1;
}

// Standard input alone would not do: the parent's forked children keep its pipe open.
void AwaitEndOf(pid_t parent) {
  pollfd input{STDIN_FILENO, POLLIN};
  while (getppid() == parent && poll(&input, 1, 100) <= 0) {
  }
  alarm(5);  // Ends the process even if the storage hangs.
}

// `parent` is 0 unless the coordinator is private.
int Serve(const shardkeep::DaemonOptions& options, pid_t parent) {
  // Blocked before any thread starts, so that only sigwait sees them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // Schedulers warn all of a job's processes, and the job may then want to save.
  for (int signal : {SIGHUP, SIGUSR1, SIGUSR2}) {
    if (parent != 0) sigaddset(&signals, signal);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  RaiseDescriptorLimit();
  // Debian's Abseil has it on, and it serialises all of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  const auto daemon = shardkeep::Daemon::Start(options, shardkeep::LocalStorage());
  if (!daemon.ok()) return Complain(daemon.status());
  std::cout << "listening on " << (*daemon)->address() << std::endl;
  if (parent != 0) {
    AwaitEndOf(parent);
    return 0;
  }
  int signal = 0;
  sigwait(&signals, &signal);
  shardkeep::LogInfo("stopping");
  // A second signal ends the process at once, should the storage hang.
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  shardkeep::DaemonOptions options;
  CLI::App app("Coordinates the saves and loads of training jobs.", "shardkeepd");
  app.set_version_flag("--version", SHARDKEEP_VERSION);
  app.add_option("--listen", options.listen, "Where to listen; port 0 takes any free one")
      ->type_name("HOST:PORT")
      ->envname("SHARDKEEP_LISTEN")
      ->capture_default_str();
  app.add_option("--catalog", options.catalog, "The folder for its RocksDB, on a local disk")
      ->type_name("DIR")
      ->envname("SHARDKEEP_CATALOG");
  app.add_option("--root", options.roots, "The folders under which checkpoints may lie")
      ->type_name("DIR")
      ->envname("SHARDKEEP_ROOT")
      ->required();
  app.add_flag("--insecure", options.insecure, "Allow listening beyond loopback, to anyone");
  std::string token_file;
  app.add_option("--token-file", token_file, "Serve only clients that have the token in this file")
      ->type_name("FILE")
      ->envname("SHARDKEEP_TOKEN_FILE");
  pid_t parent = 0;
  app.add_option(
         "--private", parent,
         "Keep the catalog in memory, and end with this parent process or with standard input")
      ->type_name("PID");
  bool quiet = false;
  app.add_flag("--quiet", quiet, "Log only failures");
  try {
    app.parse(argc, argv);
    if (parent == 0 && !options.catalog) throw CLI::RequiredError("--catalog");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (quiet) shardkeep::QuietLog();
  if (parent != 0) options.catalog.reset();
  if (!token_file.empty()) {
    const absl::StatusOr<std::string> token = shardkeep::ReadToken(token_file);
    if (!token.ok()) return Complain(token.status());
    options.token = *token;
  }
  return Serve(options, parent);
}
