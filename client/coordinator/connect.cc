#include "client/coordinator/connect.h"

#include <iostream>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/coordinator/local_rendezvous.h"
#include "client/environment.h"
#include "client/protocol/task.h"
#include "client/rank.h"
#include "common/base/random_id.h"
#include "common/base/status.h"

namespace shardkeep {
namespace {

// How long a rank of a small job tries the first name of rank 0's host, before it tries them all.
constexpr absl::Duration kFirstHostTimeout = absl::Seconds(2);
constexpr absl::Duration kProbeTimeout = absl::Seconds(10);
// How long rank 0 keeps its coordinator for the ranks that have not yet got their last answer.
constexpr absl::Duration kDepartureTimeout = absl::Seconds(2);

absl::StatusOr<Address> FirstReachable(const PrivateEndpoint& endpoint,
                                       const ClientOptions& options) {
  Interruption interruption(options.io.interrupted);
  std::vector<std::string> reasons;
  for (const std::string& host : endpoint.hosts) {
    Address address{host, endpoint.port};
    absl::Status status = ProbeAddress(address, kProbeTimeout, interruption);
    if (status.ok()) return address;
    if (absl::IsCancelled(status)) return status;
    reasons.push_back(absl::StrCat(address.ToString(), " (", status.message(), ")"));
  }
  return absl::UnavailableError(absl::StrCat(
      "rank ", options.rank, " cannot reach the coordinator that rank 0 started, at ",
      absl::StrJoin(reasons, ", "),
      ". On rank 0, set SHARDKEEP_HOST to an address of its host that all ranks can reach"));
}

// What rank 0 has decided for the whole job.
struct CoordinatorChoice {
  // The launch id for ranks that have none.
  std::string launch;
  // It has no hosts if the job is to use the coordinator at the default address.
  PrivateEndpoint endpoint = {};
  // Why rank 0 has no coordinator, or empty.
  std::string error = {};
};

// The fields are on lines of their own. Only the last one may contain a line break.
std::string EncodeChoice(const CoordinatorChoice& choice) {
  const auto& [hosts, port, token] = choice.endpoint;
  return absl::StrCat(choice.launch, "\n", absl::StrJoin(hosts, " "), "\n", port, "\n", token, "\n",
                      choice.error);
}

absl::StatusOr<CoordinatorChoice> DecodeChoice(const std::string& message) {
  const std::vector<std::string> lines = absl::StrSplit(message, absl::MaxSplits('\n', 4));
  int port = 0;
  if (lines.size() != 5 || !absl::SimpleAtoi(lines[2], &port)) {
    return absl::InternalError("rank 0's message is malformed; do all ranks run one release?");
  }
  const std::vector<std::string> hosts = absl::StrSplit(lines[1], ' ', absl::SkipEmpty());
  return CoordinatorChoice{lines[0], {hosts, port, lines[3]}, lines[4]};
}

// Holds what must live as long as a rank's client does.
struct JobResources {
  ~JobResources() {
    if (server) server->AwaitDepartures(kDepartureTimeout);
  }

  std::unique_ptr<PrivateCoordinator> coordinator;
  std::unique_ptr<RendezvousServer> server;
  OwnedDescriptor connection_to_rank_0;
};

// Returns a text that only the ranks of this start of the job have, or nothing if the ranks have no
// safe way to meet.
std::optional<std::string> RendezvousKey(const ClientOptions& options) {
  if (!AllRanksAreLocal(options.world_size)) return std::nullopt;
  if (!options.launch.empty()) return absl::StrCat("launch ", options.launch, " of ", options.job);
  // torchrun's store listens at MASTER_PORT, so no other job on this host has the same port.
  const std::string run = EnvironmentVariable("TORCHELASTIC_RUN_ID");
  const std::string port = EnvironmentVariable("MASTER_PORT");
  if (run.empty() || port.empty()) return std::nullopt;
  return absl::StrCat("torchrun ", run, " ", port, " ",
                      EnvironmentVariable("TORCHELASTIC_RESTART_COUNT"));
}

// Returns whether something listens at `address` within `timeout`.
absl::StatusOr<bool> AwaitListener(const Address& address, absl::Duration timeout,
                                   Interruption& interruption) {
  const absl::Time deadline = absl::Now() + timeout;
  while (!ProbeAddress(address, kProbeTimeout, interruption).ok()) {
    if (interruption.Fired()) return Interruption::Error();
    if (absl::Now() >= deadline) return false;
    absl::SleepFor(absl::FromChrono(Interruption::kInterval));
  }
  return true;
}

// Returns null if the job is to use a coordinator that runs at the default address.
absl::StatusOr<std::unique_ptr<PrivateCoordinator>> StartUnlessRunning(
    const ClientOptions& options, const CoordinatorSearch& search, Interruption& interruption) {
  const std::string& where = search.default_address;
  SK_ASSIGN_OR_RETURN(const Address address, ParseAddress(where));
  SK_ASSIGN_OR_RETURN(const bool is_running, AwaitListener(address, search.grace, interruption));
  if (is_running) return nullptr;

  absl::StatusOr<std::string> program = FindCoordinatorProgram(search.program_folders);
  if (!program.ok()) {
    // A container that has no shardkeepd may well have a sidecar that is still starting.
    const absl::string_view reason = program.status().message();
    std::cerr << absl::StrCat("shardkeep: waiting up to ",
                              absl::FormatDuration(options.connect_timeout),
                              " for a coordinator at ", where, ", because ", reason, "\n");
    SK_ASSIGN_OR_RETURN(const bool came,
                        AwaitListener(address, options.connect_timeout, interruption));
    if (came) return nullptr;
    return absl::UnavailableError(absl::StrCat("none answered at ", where, ", and ", reason));
  }
  std::cerr << absl::StrCat("shardkeep: no coordinator runs at ", where,
                            ", so this job starts its own. To wait for one instead, set "
                            "SHARDKEEP_ADDRESS\n");
  const CoordinatorHosts hosts =
      options.world_size > 1 ? ChooseHosts("", options.world_size) : CoordinatorHosts();
  return PrivateCoordinator::Start({*std::move(program), hosts, options.connect_timeout},
                                   interruption);
}

absl::StatusOr<CoordinatorChoice> ChooseOnRank0(const ClientOptions& options,
                                                const CoordinatorSearch& search,
                                                const std::optional<std::string>& key,
                                                JobResources& resources) {
  Interruption interruption(options.io.interrupted);
  CoordinatorChoice choice{RandomId()};
  auto started = StartUnlessRunning(options, search, interruption);
  if (absl::IsCancelled(started.status())) return started.status();
  if (started.ok()) {
    resources.coordinator = *std::move(started);
    if (resources.coordinator) choice.endpoint = resources.coordinator->endpoint();
  } else {
    choice.error = absl::StrCat("rank 0 has no coordinator: ", started.status().message());
  }
  if (key) {
    SK_ASSIGN_OR_RETURN(resources.server,
                        RendezvousServer::Start(*key, EncodeChoice(choice), options.world_size,
                                                options.connect_timeout, interruption));
  }
  if (resources.coordinator) choice.endpoint = resources.coordinator->local_endpoint();
  return choice;
}

absl::StatusOr<CoordinatorChoice> AskRank0(const ClientOptions& options, const std::string& key,
                                           JobResources& resources) {
  Interruption interruption(options.io.interrupted);
  SK_ASSIGN_OR_RETURN(RendezvousReply reply,
                      JoinRendezvous(key, options.rank, options.timeout, interruption));
  resources.connection_to_rank_0 = std::move(reply.connection);
  return DecodeChoice(reply.message);
}

// Finds wrong options before a process is started or another rank is awaited.
absl::Status CheckOptionsEarly(ClientOptions options) {
  if (options.launch.empty()) options.launch = RandomId();
  return CompleteOptions(options);
}

}  // namespace

absl::StatusOr<Client> ConnectToPrivate(ClientOptions options, const PrivateEndpoint& endpoint) {
  if (endpoint.hosts.empty()) return Invalid("the private coordinator has no host");
  options.token = endpoint.token;
  options.tls = {};
  // Rank 0 restarts its coordinator at once, so a longer silence means that rank 0 is gone.
  options.coordinator_timeout = options.lease;

  // The first name nearly always works, and a probe from every rank would double the coordinator's
  // work at the start of a large job.
  ClientOptions first = options;
  first.address = Address{endpoint.hosts[0], endpoint.port}.ToString();
  first.connect_timeout = kFirstHostTimeout + absl::Seconds(options.world_size) / 1024;
  absl::StatusOr<Client> client = Client::Connect(first);
  if (client.ok() || absl::IsCancelled(client.status())) return client;

  SK_ASSIGN_OR_RETURN(const Address address, FirstReachable(endpoint, options));
  options.address = address.ToString();
  return Client::Connect(options);
}

absl::StatusOr<Client> ConnectWithoutAddress(ClientOptions options,
                                             const CoordinatorSearch& search) {
  options.address = search.default_address;
  // Credentials show that the program means a coordinator that somebody else runs.
  const TlsOptions& tls = options.tls;
  if (!(options.token + tls.ca_file + tls.cert_file + tls.key_file + tls.server_name).empty()) {
    return Client::Connect(options);
  }
  const std::optional<std::string> key =
      options.world_size > 1 ? RendezvousKey(options) : std::nullopt;
  if (options.world_size > 1 && !key) {
    absl::StatusOr<Client> client = Client::Connect(options);
    if (!absl::IsUnavailable(client.status())) return client;
    return absl::UnavailableError(absl::StrCat(
        client.status().message(),
        ". Rank 0 starts a coordinator only if LOCAL_WORLD_SIZE says that all ranks are on its "
        "host. Otherwise run shardkeepd, and set SHARDKEEP_ADDRESS"));
  }

  SK_RETURN_IF_ERROR(CheckOptionsEarly(options));
  auto resources = std::make_shared<JobResources>();
  SK_ASSIGN_OR_RETURN(const CoordinatorChoice choice,
                      key&& options.rank != 0 ? AskRank0(options, *key, *resources)
                                              : ChooseOnRank0(options, search, key, *resources));
  if (!choice.error.empty()) return absl::UnavailableError(choice.error);
  if (options.launch.empty()) options.launch = choice.launch;
  SK_ASSIGN_OR_RETURN(Client client, choice.endpoint.hosts.empty()
                                         ? Client::Connect(options)
                                         : ConnectToPrivate(options, choice.endpoint));
  Rank::Of(client).KeepAlive(std::move(resources));
  return client;
}

}  // namespace shardkeep
