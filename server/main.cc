// shardkeepd: the coordinator.
#include <CLI/CLI.hpp>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "common/base/flag_values.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "server/base/log.h"
#include "server/daemon.h"

namespace {

// A coordinator that is stopping exits after this many seconds, even if its storage hangs.
constexpr unsigned kStopSeconds = 5;

constexpr std::array kFileFlags = {"--token-file", "--read-token-file", "--tls-cert", "--tls-key",
                                   "--tls-client-ca"};

struct Flags {
  shardkeep::DaemonOptions options;
  std::string token_file;
  std::string read_token_file;
  // The process id given with --private, or 0 if the coordinator is not private.
  pid_t parent = 0;
  double drain_seconds = 20;
  std::string log_format = "json";
  bool quiet = false;
};

// Raises the limit on open files. Each rank has a connection, and the usual soft limit is 1,024.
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

// Waits until `parent` exits, or until standard input is closed or has data. Watching standard
// input alone would not be enough, because the parent's forked children keep the pipe open.
void AwaitEndOf(pid_t parent) {
  pollfd input{STDIN_FILENO, POLLIN};
  while (getppid() == parent && poll(&input, 1, 100) <= 0) {
  }
}

void DrainAfter(const sigset_t& signals, shardkeep::Daemon& daemon, double seconds) {
  int signal = 0;
  sigwait(&signals, &signal);
  // A second signal ends the process at once.
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  shardkeep::LogInfo("stop", "draining");
  if (!daemon.Drain(absl::Seconds(seconds))) {
    shardkeep::LogWarning("stop", "attempts are still in flight; they go on after a restart");
  }
  shardkeep::LogInfo("stop", "stopping");
}

int Serve(const Flags& flags) {
  const pid_t parent = flags.parent;
  // Block the signals before any thread starts, so that only sigwait sees them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // Job schedulers send these warning signals to all of a job's processes. A private coordinator
  // must survive them, because the job may then want to save.
  for (int signal : {SIGHUP, SIGUSR1, SIGUSR2}) {
    if (parent != 0) sigaddset(&signals, signal);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  RaiseDescriptorLimit();
  // Debian's build of Abseil has deadlock detection on, which serialises all of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  const auto daemon = shardkeep::Daemon::Start(flags.options);
  if (!daemon.ok()) return Complain(daemon.status());
  std::cout << "listening on " << (*daemon)->address() << "\n";
  if (flags.options.http) std::cout << "page on " << (*daemon)->page_url() << "\n";
  std::cout.flush();
  shardkeep::LogInfo("start", "version " SHARDKEEP_VERSION " listens on " + (*daemon)->address());
  parent != 0 ? AwaitEndOf(parent) : DrainAfter(signals, **daemon, flags.drain_seconds);
  alarm(kStopSeconds);
  return 0;
}

void DefineFlags(CLI::App& app, Flags& flags) {
  shardkeep::DaemonOptions& options = flags.options;
  const auto add = [&](const char* name, auto& value, const char* type, const char* variable,
                       const char* help) {
    return app.add_option(name, value, help)->type_name(type)->envname(variable);
  };
  add("--listen", options.listen, "HOST:PORT", "SHARDKEEP_LISTEN",
      "Where to listen; port 0 takes any free one")
      ->capture_default_str();
  add("--http", options.http, "HOST:PORT", "SHARDKEEP_HTTP",
      "Where to serve the page, the metrics and the probes");
  add("--catalog", options.catalog, "DIR", "SHARDKEEP_CATALOG",
      "The folder for its RocksDB, on a local disk");
  add("--root", options.roots, "DIR", "SHARDKEEP_ROOT",
      "The folders, s3:// URLs or gs:// URLs under which checkpoints may lie")
      ->required();
  add("--token-file", flags.token_file, "FILE", "SHARDKEEP_TOKEN_FILE",
      "Serve only clients that have the token in this file");
  add("--read-token-file", flags.read_token_file, "FILE", "SHARDKEEP_READ_TOKEN_FILE",
      "A second token, for clients that may only look");
  add("--tls-cert", options.access.tls_cert_file, "FILE", "",
      "Serve TLS with this certificate chain, as PEM");
  add("--tls-key", options.access.tls_key_file, "FILE", "", "The certificate's key");
  add("--tls-client-ca", options.access.tls_client_ca_file, "FILE", "",
      "Serve only clients with a certificate from this authority");
  app.add_flag("--insecure", options.access.insecure, "Allow listening beyond loopback, to anyone");
  add("--drain-seconds", flags.drain_seconds, "TIME", "SHARDKEEP_DRAIN_SECONDS",
      "After SIGTERM, the longest wait for attempts in flight")
      ->transform(shardkeep::TimeFlag(absl::Seconds(1e6)))
      ->capture_default_str();
  add("--job-memory", options.job_memory_bytes, "SIZE", "SHARDKEEP_JOB_MEMORY",
      "The most that one job's requests and plans may hold")
      ->transform(shardkeep::SizeFlag(uint64_t{1} << 20, uint64_t{1} << 50))
      ->default_str("8GiB");
  add("--log-format", flags.log_format, "FORMAT", "SHARDKEEP_LOG_FORMAT",
      "Of the log on standard error")
      ->check(CLI::IsMember({"json", "text"}))
      ->capture_default_str();
  app.add_flag("--quiet", flags.quiet, "Log only failures");
  CLI::Option* is_private =
      add("--private", flags.parent, "PID", "",
          "Keep the catalog in memory, and end with this parent process or with standard input");
  add("--advertise", options.advertised_hosts, "HOST", "",
      "Leave these hosts and a read-only token in each run that it works on")
      ->needs(is_private)
      ->needs("--token-file");
  for (const char* name : kFileFlags) app.get_option(name)->transform(shardkeep::FileFlag());
}

// Names the environment variable that may have caused `error`. CLI11 names only the flag, although
// the value may have come from the environment, and the user of a private coordinator has never
// seen its flags.
void PointToVariable(const CLI::App& app, const CLI::ParseError& error) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string variable = option->get_envname();
    if (!variable.empty() && std::getenv(variable.c_str()) != nullptr &&
        std::string_view(error.what()).starts_with(option->get_name() + ":")) {
      std::cerr << "shardkeepd: " << variable << " is set, and gives " << option->get_name()
                << " unless the command line does\n";
    }
  }
}

absl::Status ReadTokens(Flags& flags) {
  shardkeep::AccessOptions& access = flags.options.access;
  if (!flags.token_file.empty()) {
    SK_ASSIGN_OR_RETURN(access.token, shardkeep::ReadToken(flags.token_file));
  }
  if (!flags.read_token_file.empty()) {
    SK_ASSIGN_OR_RETURN(access.read_token, shardkeep::ReadToken(flags.read_token_file));
  } else if (!flags.options.advertised_hosts.empty()) {
    access.read_token = shardkeep::DeriveReadToken(access.token);
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  CLI::App app("Coordinates the saves and loads of training jobs.", "shardkeepd");
  app.set_version_flag("--version", SHARDKEEP_VERSION);
  Flags flags;
  DefineFlags(app, flags);
  try {
    app.parse(argc, argv);
    if (flags.parent == 0 && !flags.options.catalog) throw CLI::RequiredError("--catalog");
    // Refuse an empty file name, so that an unset variable in a script cannot turn a protection
    // off.
    for (const char* name : kFileFlags) {
      if (app.count(name) > 0 && app[name]->as<std::string>().empty()) {
        throw CLI::ValidationError(name, "the file's name is empty");
      }
    }
  } catch (const CLI::ParseError& error) {
    PointToVariable(app, error);
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (flags.quiet) shardkeep::QuietLog();
  if (flags.log_format == "text") shardkeep::PlainLog();
  if (flags.parent != 0) {
    flags.options.catalog.reset();
    flags.options.open_stores = shardkeep::OpenStoresOfAJob;
  }
  if (const absl::Status status = ReadTokens(flags); !status.ok()) return Complain(status);
  return Serve(flags);
}
