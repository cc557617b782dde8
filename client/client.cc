#include "shardkeep/client.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "client/rank.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/token.h"

namespace shardkeep {
namespace {

// Empty if it is not set. Files of settings often leave a blank or a carriage return at the end.
std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(absl::StripAsciiWhitespace(value != nullptr ? value : ""));
}

absl::Status ReadNumber(const char* name, int& number) {
  const std::string text = Variable(name);
  if (text.empty() || absl::SimpleAtoi(text, &number)) return absl::OkStatus();
  return Invalid(name, " is ", Quoted(text), ", which is not a number");
}

absl::Status ReadSeconds(const char* name, absl::Duration& duration) {
  const std::string text = Variable(name);
  if (text.empty()) return absl::OkStatus();
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !(seconds > 0 && seconds <= 1e9))
    return Invalid(name, " is ", Quoted(text), ", which is not a positive number of seconds");
  duration = absl::Seconds(seconds);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ClientOptions> ClientOptions::FromEnvironment() {
  ClientOptions options;
  if (std::string address = Variable("SHARDKEEP_ADDRESS"); !address.empty()) {
    options.address = std::move(address);
  }
  options.job = Variable("SHARDKEEP_JOB");
  options.launch = Variable("SHARDKEEP_LAUNCH");
  if (const std::string file = Variable("SHARDKEEP_TOKEN_FILE"); !file.empty()) {
    SK_ASSIGN_OR_RETURN(options.token, ReadToken(file));
  }
  options.tls = {Variable("SHARDKEEP_TLS_CA"), Variable("SHARDKEEP_TLS_CERT"),
                 Variable("SHARDKEEP_TLS_KEY"), Variable("SHARDKEEP_TLS_SERVER_NAME")};
  if (const std::string names = Variable("SHARDKEEP_PREEMPTION_SIGNALS"); !names.empty()) {
    const absl::StatusOr<std::vector<int>> signals = ParseSignals(names);
    SK_RETURN_IF_ERROR(Annotate(signals.status(), "SHARDKEEP_PREEMPTION_SIGNALS"));
    options.preemption_signals = *signals;
  }
  SK_RETURN_IF_ERROR(ReadSeconds("SHARDKEEP_TIMEOUT_S", options.timeout));
  SK_RETURN_IF_ERROR(ReadSeconds("SHARDKEEP_LEASE_S", options.lease));
  const size_t bytes_per_thread = options.io.buffer_bytes / options.io.threads;
  SK_RETURN_IF_ERROR(ReadNumber("SHARDKEEP_IO_THREADS", options.io.threads));
  options.io.buffer_bytes = bytes_per_thread * std::max(options.io.threads, 0);
  SK_RETURN_IF_ERROR(ReadNumber("RANK", options.rank));
  SK_RETURN_IF_ERROR(ReadNumber("WORLD_SIZE", options.world_size));
  return options;
}

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  SK_ASSIGN_OR_RETURN(std::unique_ptr<Rank> rank, Rank::Create(options, LocalStorage()));
  return Client(std::move(rank));
}

Client::Client(std::unique_ptr<Rank> rank) : rank_(std::move(rank)) {}

Client::Client(Client&& other) noexcept = default;

Client& Client::operator=(Client&& other) noexcept {
  const Client old(std::exchange(rank_, std::move(other.rank_)));
  return *this;
}

Client::~Client() {
  // In a forked child its threads do not exist, and its connection is the parent's.
  if (rank_ && !rank_->CheckProcess().ok()) std::ignore = rank_.release();
}

absl::StatusOr<SaveResult> Client::Save(absl::string_view path, const State& state,
                                        const SaveOptions& options) {
  return rank_->Save(path, state, options);
}

PendingSave Client::AsyncSave(absl::string_view path, const State& state,
                              const SaveOptions& options) {
  return rank_->AsyncSave(path, state, options);
}

absl::Status Client::FailSave(absl::string_view path, const absl::Status& cause) {
  return rank_->FailSave(path, cause);
}

absl::StatusOr<std::optional<LoadReport>> Client::LoadLatest(absl::string_view run, State& target,
                                                             const LoadOptions& options) {
  return rank_->LoadLatest(run, target, options);
}

absl::StatusOr<bool> Client::ShouldSave(int64_t step) { return rank_->ShouldSave(step); }

bool Client::preempted() const { return rank_->preempted(); }

int Client::rank() const { return rank_->options().rank; }

Collectives Client::collectives() { return rank_->collectives(); }

absl::StatusOr<LoadReport> Client::Load(absl::string_view path, State& target,
                                        const LoadOptions& options) {
  return rank_->Load(path, target, options);
}

}  // namespace shardkeep
