#include "client/environment.h"

#include <unistd.h>

#include <array>
#include <cstdlib>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/schedule/preemption.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/token.h"
#include "common/base/units.h"
#include "common/store/file_url.h"
#include "common/store/location.h"
#include "shardkeep/client.h"

namespace shardkeep {
namespace {

absl::Status ReadNumber(const char* name, int& number) {
  const std::string text = EnvironmentVariable(name);
  if (text.empty() || absl::SimpleAtoi(text, &number)) return absl::OkStatus();
  return Invalid(name, " is ", Quoted(text), ", which is not a number");
}

absl::Status ReadSeconds(const char* name, absl::Duration& duration) {
  const std::string text = EnvironmentVariable(name);
  if (text.empty()) return absl::OkStatus();
  const absl::Duration given = ParseTimeSpan(text).value_or(absl::ZeroDuration());
  if (given <= absl::ZeroDuration() || given > absl::Seconds(1e9)) {
    return Invalid(name, " is ", Quoted(text),
                   ", which is not a positive number of seconds, or a time such as 10m");
  }
  duration = given;
  return absl::OkStatus();
}

// Returns one of `choices`, and the first if the variable is not set.
absl::StatusOr<std::string> ReadChoice(const char* name, const std::vector<std::string>& choices) {
  std::string text = absl::AsciiStrToLower(EnvironmentVariable(name));
  if (text.empty()) return choices[0];
  if (absl::c_linear_search(choices, text)) return text;
  return Invalid(name, " is ", Quoted(text),
                 ", and must be one of: ", absl::StrJoin(choices, ", "));
}

absl::Status ReadFileName(const char* name, std::string& file) {
  file = EnvironmentVariable(name);
  if (!IsFileUrl(file)) return absl::OkStatus();
  const absl::StatusOr<std::string> path = CleanPath(file);
  file = path.value_or("");
  return Annotate(path.status(), name);
}

}  // namespace

std::string EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(absl::StripAsciiWhitespace(value != nullptr ? value : ""));
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string NodeName(const ClientOptions& options) {
  return options.node.empty() ? HostName() : options.node;
}

absl::StatusOr<IoOptions> IoOptionsFromEnvironment() {
  IoOptions io;
  const size_t bytes_per_thread = io.buffer_bytes / io.threads;
  SK_RETURN_IF_ERROR(ReadNumber("SHARDKEEP_IO_THREADS", io.threads));
  io.buffer_bytes = bytes_per_thread * std::max(io.threads, 0);
  return io;
}

absl::StatusOr<ClientOptions> ClientOptions::FromEnvironment() {
  ClientOptions options;
  options.address = EnvironmentVariable("SHARDKEEP_ADDRESS");
  options.job = EnvironmentVariable("SHARDKEEP_JOB");
  options.launch = EnvironmentVariable("SHARDKEEP_LAUNCH");
  std::string token_file;
  SK_RETURN_IF_ERROR(ReadFileName("SHARDKEEP_TOKEN_FILE", token_file));
  if (!token_file.empty()) {
    SK_ASSIGN_OR_RETURN(options.token, ReadToken(token_file));
  }
  SK_RETURN_IF_ERROR(ReadFileName("SHARDKEEP_TLS_CA", options.tls.ca_file));
  SK_RETURN_IF_ERROR(ReadFileName("SHARDKEEP_TLS_CERT", options.tls.cert_file));
  SK_RETURN_IF_ERROR(ReadFileName("SHARDKEEP_TLS_KEY", options.tls.key_file));
  options.tls.server_name = EnvironmentVariable("SHARDKEEP_TLS_SERVER_NAME");
  if (const std::string names = EnvironmentVariable("SHARDKEEP_PREEMPTION_SIGNALS");
      !names.empty()) {
    const absl::StatusOr<std::vector<int>> signals = ParseSignals(names);
    SK_RETURN_IF_ERROR(Annotate(signals.status(), "SHARDKEEP_PREEMPTION_SIGNALS"));
    options.preemption_signals = *signals;
  }
  SK_RETURN_IF_ERROR(ReadSeconds("SHARDKEEP_TIMEOUT_S", options.timeout));
  SK_RETURN_IF_ERROR(ReadSeconds("SHARDKEEP_LEASE_S", options.lease));
  SK_ASSIGN_OR_RETURN(const std::string incremental,
                      ReadChoice("SHARDKEEP_INCREMENTAL", {"auto", "never"}));
  if (incremental == "never") options.min_reused_bytes = 0;
  SK_ASSIGN_OR_RETURN(const std::string read_once,
                      ReadChoice("SHARDKEEP_READ_ONCE", {"auto", "always", "never"}));
  if (read_once != "auto")
    options.read_once = read_once == "always" ? ReadOnce::kAlways : ReadOnce::kNever;
  options.node = EnvironmentVariable("SHARDKEEP_NODE");
  SK_ASSIGN_OR_RETURN(options.io, IoOptionsFromEnvironment());
  SK_RETURN_IF_ERROR(ReadNumber("RANK", options.rank));
  SK_RETURN_IF_ERROR(ReadNumber("WORLD_SIZE", options.world_size));
  return options;
}

}  // namespace shardkeep
