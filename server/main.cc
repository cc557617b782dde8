// shardkeepd: the coordinator.
#include <CLI/CLI.hpp>
#include <sys/resource.h>

#include <csignal>
#include <iostream>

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

int Serve(const shardkeep::DaemonOptions& options) {
  // Blocked before any thread starts, so that only sigwait sees them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  RaiseDescriptorLimit();
  // Debian's Abseil has it on, and it serialises all of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  const auto daemon = shardkeep::Daemon::Start(options, shardkeep::LocalStorage());
  if (!daemon.ok()) {
    std::cerr << "shardkeepd: " << daemon.status().message() << "\n";
    return 1;
  }
  std::cout << "listening on " << (*daemon)->address() << std::endl;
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
      ->envname("SHARDKEEP_CATALOG")
      ->required();
  app.add_option("--root", options.roots, "The folders under which checkpoints may lie")
      ->type_name("DIR")
      ->envname("SHARDKEEP_ROOT")
      ->required();
  app.add_flag("--insecure", options.insecure, "Allow listening beyond loopback, to anyone");
  bool quiet = false;
  app.add_flag("--quiet", quiet, "Log only failures");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (quiet) shardkeep::QuietLog();
  return Serve(options);
}
