// One rank's connection to the coordinator: saves and loads together with the other ranks.
#ifndef SHARDKEEP_CLIENT_H_
#define SHARDKEEP_CLIENT_H_

#include <csignal>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkeep/collectives.h"
#include "shardkeep/io_options.h"
#include "shardkeep/load.h"
#include "shardkeep/metadata.h"
#include "shardkeep/state.h"

namespace shardkeep {

// PEM files. TLS is used if `ca_file` is set.
struct TlsOptions {
  // The authority that signed the coordinator's certificate.
  std::string ca_file = {};
  // For a coordinator that was started with --tls-client-ca.
  std::string cert_file = {};
  std::string key_file = {};
  // The name in the coordinator's certificate, if that is not the address's host.
  std::string server_name = {};
};

// Where shardkeepd listens unless it is told otherwise.
inline constexpr const char* kDefaultAddress = "127.0.0.1:7420";

struct ClientOptions {
  // The coordinator's HOST:PORT. If it is empty, Client::Connect finds or starts a coordinator.
  std::string address = {};
  int rank = 0;
  int world_size = 1;
  // An id that all ranks of this start of the job share, and that no other start has.
  // A lone rank may leave it empty, and so may ranks that torchrun has started on one host if they
  // give no address.
  std::string launch = {};
  // Optional. A launch of a named job supersedes the job's earlier launches, whose leftover
  // processes can then save no more.
  std::string job = {};

  // An attempt fails after this long without progress by any rank.
  absl::Duration timeout = absl::Minutes(10);
  // An attempt fails once a rank that has joined it is silent for this long.
  absl::Duration lease = absl::Seconds(30);
  // How long to keep trying while the coordinator is away: when connecting, and later.
  absl::Duration connect_timeout = absl::Minutes(1);
  absl::Duration coordinator_timeout = absl::Minutes(5);

  IoOptions io = {};
  // For a coordinator that was started with --token-file.
  std::string token = {};
  TlsOptions tls = {};
  // From the first ShouldSave on, these call Preempt instead of ending the process. A handler that
  // was set before still runs.
  std::vector<int> preemption_signals = {SIGTERM, SIGUSR1};

  // The defaults, with RANK, WORLD_SIZE and the variables of docs/cpp-api.md where they are set.
  static absl::StatusOr<ClientOptions> FromEnvironment();
};

// All ranks must give the same, apart from `metrics`, `stage_in_background` and the snapshot's
// size.
struct SaveOptions {
  // By default, the step in the folder's name, if it has one.
  std::optional<int64_t> step = std::nullopt;
  // If false, saving to a folder that holds a checkpoint fails with AlreadyExists.
  bool overwrite = true;
  // Write each duplicate from its lowest holder, instead of balancing bytes among the holders.
  bool dedup_to_lowest_rank = false;
  // Fail, instead of warning, if values or tensors differ between their holders. Tensors of over
  // 64 KiB are then compared whole, and otherwise only by samples.
  bool strict_replicas = false;
  // Rank 0's are stored with the checkpoint.
  std::map<std::string, double> metrics = {};
  // AsyncSave only: return before host tensors are copied. They must not change until `staged`.
  bool stage_in_background = false;
  // AsyncSave only: how much spare memory of each GPU may hold the snapshot, which is then written
  // from there. The memory is kept until an AsyncSave allows less. Tensors that are steady or do
  // not fit go to the host, and so do all, with a warning, if the GPU has too little free.
  uint64_t gpu_snapshot_bytes = 0;
  // The checkpoint is clean whatever NaNs and infinities it holds, and later saves compare with it.
  bool accept_non_finite = false;
};

struct ResumeOptions {
  // Pass over the checkpoints that are known not to be clean.
  bool clean = false;
};

struct SaveResult {
  CheckpointInfo checkpoint;
  // The size of all ranks' files, and of this rank's.
  uint64_t total_bytes = 0;
  uint64_t bytes_written = 0;
  // No rank's layout had changed since the last save, so nothing was planned.
  bool plan_cached = false;
  // What a person should hear about: new NaNs, replicas that differ, trouble with the retention.
  // The same on all ranks, but for those about this rank's GPU.
  std::vector<std::string> warnings;
};

struct PendingSave {
  // Ready once the snapshot is complete, and the state's memory is not needed any more.
  std::shared_future<absl::Status> staged;
  // What Save would have returned.
  std::shared_future<absl::StatusOr<SaveResult>> committed;
  // Call it before changing steady tensors. Work that is then queued on the given streams waits
  // for their copies; for those on the host or on a GPU with no stream given, the call itself
  // does. Any thread may call it, any number of times. How the save ends is no error here.
  std::function<absl::Status(const std::vector<GpuStream>&)> fence;
};

// What a preemption signal does: makes ShouldSave true on all ranks at a step soon to come, and
// Client::preempted from that step on. Safe in a signal handler.
void Preempt();

class Rank;

// All ranks must make the same calls in the same order, and all get the same outcome; FailuresOf
// tells who caused an error. A call first waits for this rank's earlier call, even an asynchronous
// one. Thread-safe. A forked child cannot use it.
//
// Any call can give:
//   DeadlineExceeded: ranks are missing, silent or stuck; the message names them.
//   Aborted:          a newer launch of the job exists; do not retry.
//   Cancelled:        an operator aborted it, or it was interrupted.
//   PermissionDenied: the path is outside the coordinator's roots, or the token is read-only.
//   Unauthenticated:  the token is missing or wrong.
//   Unavailable:      the coordinator stayed away, or the storage failed.
class Client {
 public:
  // Connects to the coordinator at the options' address.
  //
  // With no address, the job uses the coordinator at kDefaultAddress if one is running. Otherwise
  // rank 0 starts a private shardkeepd, which ends with rank 0's Client or with its process. It
  // looks for the program in the bin/ that was installed with this library, beside the running
  // program, and on PATH. The other ranks wait in this call until rank 0 has made it.
  //
  // In two cases nothing is started, and the ranks wait for a coordinator at kDefaultAddress: the
  // options have a token or TLS files, or the job has several ranks and LOCAL_WORLD_SIZE does not
  // say that all of them are on this host.
  //   Unavailable:      no coordinator answered within `connect_timeout`, or none could be started.
  //   DeadlineExceeded: rank 0 did not make this call within `timeout`.
  static absl::StatusOr<Client> Connect(const ClientOptions& options);

  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  // Waits for a pending save.
  ~Client();

  // On success the checkpoint is durable and whole. On an error the folder holds what it held
  // before, with one exception:
  //   Unknown:           it holds either that or the new checkpoint, whole.
  //   AlreadyExists:     it holds a pinned checkpoint, or `overwrite` is off.
  //   InvalidArgument:   the ranks' states disagree, or their boxes do not tile a tensor.
  //   ResourceExhausted: the disk is full, or a limit is exceeded.
  absl::StatusOr<SaveResult> Save(absl::string_view path, const State& state,
                                  const SaveOptions& options = {});

  // Copies the state and saves the copy in the background. On return the caller may change host
  // tensors, and may queue work that changes GPU tensors on their shards' streams, unless they are
  // steady.
  PendingSave AsyncSave(absl::string_view path, const State& state,
                        const SaveOptions& options = {});

  // In place of a Save or an AsyncSave for which this rank could not build its state: fails that
  // save on all ranks, and returns the error that they get.
  absl::Status FailSave(absl::string_view path, const absl::Status& cause);

  // Fills the shards of `target` in place and replaces its values, from one version of the
  // checkpoint, whatever layout and world size saved it. Besides ReadMetadata's errors:
  //   InvalidArgument: keys are missing or types differ; see KeyMismatchOf. No target has changed.
  //   DataLoss:        a file is damaged or missing.
  // After an error other than InvalidArgument, the target's contents are undefined.
  absl::StatusOr<LoadReport> Load(absl::string_view path, State& target,
                                  const LoadOptions& options = {});

  // Loads the latest checkpoint in the folder `run`. Empty if it has none, or does not exist.
  // If that one is proven damaged, and for no other error, all ranks go on to the one before. The
  // report's warnings then say so, and so does rank 0 on standard error. Besides Load's errors:
  //   DataLoss:           all are damaged, or one that is has overwritten a leaf that the next
  //   lacks. FailedPrecondition: a clean checkpoint is asked for, and the run has only others.
  // A checkpoint that is not clean draws a warning too.
  absl::StatusOr<std::optional<LoadReport>> LoadLatest(absl::string_view run, State& target,
                                                       const LoadOptions& options = {});
  absl::StatusOr<std::optional<LoadReport>> LoadLatest(absl::string_view run, State& target,
                                                       const LoadOptions& options,
                                                       const ResumeOptions& resume);

  // True, on all ranks at the same step, after `shardkeep request-save` or a preemption on any
  // rank. All ranks must give the same sequence of steps; repeating the last gives the same answer.
  // The first call waits for all ranks. Later ones wait only while the coordinator is away.
  absl::StatusOr<bool> ShouldSave(int64_t step);
  // True once ShouldSave has been true because of a preemption: save, and then exit.
  bool preempted() const;

  Collectives collectives();

  int rank() const;

 private:
  friend class Rank;

  explicit Client(std::unique_ptr<Rank> rank);

  std::unique_ptr<Rank> rank_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_H_
