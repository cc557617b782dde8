// Declares Client, through which one rank saves and loads together with the job's other ranks.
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

// Names the PEM files for a coordinator that serves TLS. TLS is used if `ca_file` is set.
struct TlsOptions {
  // The authority that signed the coordinator's certificate.
  std::string ca_file = {};
  // These two are needed if the coordinator was started with --tls-client-ca.
  std::string cert_file = {};
  std::string key_file = {};
  // The name in the coordinator's certificate, if that is not the address's host.
  std::string server_name = {};
};

// Where shardkeepd listens unless it is told otherwise.
inline constexpr const char* kDefaultAddress = "127.0.0.1:7420";

// Says when the ranks of a load pass bytes to each other, so that storage is read only once.
enum class ReadOnce { kAuto, kAlways, kNever };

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
  // These limit how long a rank waits for a coordinator that does not answer: the first in Connect,
  // and the second in any later call.
  absl::Duration connect_timeout = absl::Minutes(1);
  absl::Duration coordinator_timeout = absl::Minutes(5);

  IoOptions io = {};
  // This is needed if the coordinator was started with --token-file.
  std::string token = {};
  TlsOptions tls = {};
  // From the first ShouldSave on, these signals call Preempt instead of ending the process. A
  // handler that the program had set before still runs.
  std::vector<int> preemption_signals = {SIGTERM, SIGUSR1};
  // A save does not write a file of at least this size if the run's previous checkpoint has the
  // same file, and it stores tied tensors once. The value 0 turns both off.
  uint64_t min_reused_bytes = 1 << 20;
  ReadOnce read_once = ReadOnce::kAuto;
  // The name of the rank's machine. The default is its host name.
  std::string node = {};

  // Returns the default options, changed by RANK, WORLD_SIZE and those variables of
  // docs/reference/cpp-api.md that are set.
  static absl::StatusOr<ClientOptions> FromEnvironment();
};

// All ranks must give the same options, apart from `metrics`, `side_files`, `stage_in_background`
// and `gpu_snapshot_bytes`.
struct SaveOptions {
  // The training step. The default is the step in the folder's name, if it has one.
  std::optional<int64_t> step = std::nullopt;
  // If false, saving to a folder that holds a checkpoint fails with AlreadyExists.
  bool overwrite = true;
  // If true, data that several ranks hold is written by the lowest of them. Otherwise the bytes are
  // divided among those ranks.
  bool dedup_to_lowest_rank = false;
  // If true, the save fails when the ranks' copies of a value or a tensor differ. If false, it only
  // warns, and it compares only samples of tensors that are larger than 64 KiB.
  bool strict_replicas = false;
  // Rank 0's metrics are stored with the checkpoint.
  std::map<std::string, double> metrics = {};
  // If true, AsyncSave returns before it has copied the host tensors. Those tensors must not change
  // until PendingSave::staged is ready.
  bool stage_in_background = false;
  // AsyncSave may use this much spare memory on each GPU for its copy of the state, and keeps that
  // memory until a later AsyncSave allows less. Tensors that are steady or do not fit are copied to
  // the host. If the GPU has too little free memory, all tensors are, with a warning.
  uint64_t gpu_snapshot_bytes = 0;
  // If true, the checkpoint counts as clean even if it holds new NaNs or infinities, and later
  // saves compare with it.
  bool accept_non_finite = false;
  // Small files to commit with the checkpoint, by name. Rank 0's are stored. See side_files.h.
  std::map<std::string, std::string> side_files = {};
};

struct ResumeOptions {
  // If true, LoadLatest skips the checkpoints whose tensors have turned to NaN or infinity.
  bool clean = false;
};

struct SaveResult {
  CheckpointInfo checkpoint;
  // These are the size of all ranks' files, and the size of the files that this rank wrote.
  uint64_t total_bytes = 0;
  uint64_t bytes_written = 0;
  // True if no rank's layout had changed since the last save, so nothing was planned.
  bool plan_cached = false;
  // The warnings report new NaNs, replicas that differ, and trouble with the retention. All ranks
  // get the same warnings, except for those about a rank's own GPU.
  std::vector<std::string> warnings;
};

struct PendingSave {
  // This is ready once the state has been copied, so that the caller may change or free it.
  std::shared_future<absl::Status> staged;
  // This holds the result that Save would have returned.
  std::shared_future<absl::StatusOr<SaveResult>> committed;
  // Call this before you change steady tensors. Work that is queued on the given streams afterwards
  // waits until those tensors have been copied. The call itself waits for steady tensors that are
  // on the host, or on a GPU for which no stream is given. Any thread may call it, any number of
  // times. It does not return the save's own error.
  std::function<absl::Status(const std::vector<GpuStream>&)> fence;
};

// Acts as a preemption signal does. ShouldSave returns true on all ranks at one of the next steps,
// and Client::preempted is true from that step on. It is safe to call from a signal handler.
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
  // With no address, the job uses the coordinator at kDefaultAddress if one answers within a
  // second. Otherwise rank 0 starts a private shardkeepd, which ends with rank 0's Client or with
  // its process. It looks for the program in the bin/ that was installed with this library, beside
  // the running program, and on PATH. The other ranks wait in this call until rank 0 has made it.
  //
  // In three cases nothing is started, and the ranks wait for a coordinator at kDefaultAddress:
  // shardkeepd is not found, the options have a token or TLS files, or the job has several ranks
  // and LOCAL_WORLD_SIZE does not say that all of them are on this host.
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

  // Call this in place of Save or AsyncSave if this rank could not build its state. It fails that
  // save on all ranks, and returns the error that they get.
  absl::Status FailSave(absl::string_view path, const absl::Status& cause);

  // Fills the shards of `target` in place and replaces its values, from one version of the
  // checkpoint, whatever layout and world size saved it. Besides ReadMetadata's errors:
  //   InvalidArgument: keys are missing or types differ; see KeyMismatchOf. No target has changed.
  //   DataLoss:        a file is damaged or missing.
  // After an error other than InvalidArgument, the target's contents are undefined.
  absl::StatusOr<LoadReport> Load(absl::string_view path, State& target,
                                  const LoadOptions& options = {});

  // Loads the latest checkpoint in the folder `run`. Returns nothing if the folder has none or does
  // not exist. If the checkpoint proves to be damaged, all ranks go on to the one before it. The
  // report's warnings then say so, and rank 0 also writes that to standard error. A checkpoint that
  // is not clean draws a warning too. Besides Load's errors:
  //   DataLoss:           every checkpoint is damaged, or a damaged one may have overwritten a leaf
  //                       that the loaded one lacks.
  //   FailedPrecondition: `resume.clean` is set, and the run has no clean checkpoint.
  absl::StatusOr<std::optional<LoadReport>> LoadLatest(absl::string_view run, State& target,
                                                       const LoadOptions& options = {});
  absl::StatusOr<std::optional<LoadReport>> LoadLatest(absl::string_view run, State& target,
                                                       const LoadOptions& options,
                                                       const ResumeOptions& resume);

  // Returns true, on all ranks at the same step, after `shardkeep request-save` or a preemption on
  // any rank. All ranks must give the same sequence of steps. Repeating the last step gives the
  // same answer again. The first call waits for all ranks, and later calls wait only while the
  // coordinator cannot be reached.
  absl::StatusOr<bool> ShouldSave(int64_t step);
  // Returns true once ShouldSave has returned true because of a preemption. The job should then
  // save and exit.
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
