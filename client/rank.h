// What is behind a Client: one rank's calls, from state to outcome.
#ifndef SHARDKEEP_CLIENT_RANK_H_
#define SHARDKEEP_CLIENT_RANK_H_

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <thread>

#include "client/io/snapshot.h"
#include "client/load/load_extras.h"
#include "client/protocol/call_scope.h"
#include "client/protocol/exchange_runner.h"
#include "client/schedule/save_scheduler.h"
#include "common/store/open_store.h"
#include "shardkeep/client.h"

namespace shardkeep {

// The contracts are Client's.
class Rank {
 public:
  // `stores` must outlive the rank. If `link` is null, it connects to the options' address.
  static absl::StatusOr<std::unique_ptr<Rank>> Create(ClientOptions options, Stores& stores,
                                                      std::unique_ptr<Link> link = nullptr);
  ~Rank();

  static Rank& Of(Client& client) { return *client.rank_; }

  absl::StatusOr<SaveResult> Save(absl::string_view path, const State& state,
                                  const SaveOptions& options);
  // If `go_ahead` is valid, the save waits for it once the state is staged, and fails on all ranks
  // with its error.
  PendingSave AsyncSave(absl::string_view path, const State& state, const SaveOptions& options,
                        std::shared_future<absl::Status> go_ahead = {});
  absl::StatusOr<LoadReport> Load(absl::string_view path, State& target, const LoadOptions& options,
                                  const LoadExtras& extras = {});
  absl::StatusOr<std::optional<LoadReport>> LoadLatest(absl::string_view run, State& target,
                                                       const LoadOptions& options,
                                                       const ResumeOptions& resume = {});

  absl::StatusOr<bool> ShouldSave(int64_t step);
  bool preempted();

  absl::Status FailSave(absl::string_view path, const absl::Status& cause);

  // For a rank that has left a call early: fails its attempt with that number on all ranks, and
  // returns the error that they get. FailuresOf is empty if the coordinator gave no answer within
  // `patience`. It starts no thread, and waits for no other call.
  absl::Status Abandon(uint64_t attempt, v1::Task task, const absl::Status& cause,
                       absl::Duration patience);

  // Keeps `resources`, such as a private coordinator, until all else of this rank is destroyed.
  void KeepAlive(std::shared_ptr<void> resources) { resources_ = std::move(resources); }

  CallCounter& calls() { return calls_; }
  Collectives collectives() { return Collectives(this); }
  const ClientOptions& options() const { return options_; }

  // One collective: returns what this rank gets. An error from `contribute` ends it at once.
  using Contribute = absl::FunctionRef<absl::StatusOr<v1::Contribution>()>;
  absl::StatusOr<v1::Contribution> Collect(const v1::CollectiveTask& task, Contribute contribute);

  // FailedPrecondition in a forked child, where gRPC would hang and break the parent's connection.
  absl::Status CheckProcess() const;

 private:
  // One attempt. Even one that is wrong from the start takes a number and tells the other ranks.
  struct Call {
    std::unique_ptr<ExchangeRunner> runner;
    std::string path;
    FlatState state;
    bool strict_replicas = false;
    // The first thing that went wrong here.
    absl::Status status;
  };

  Rank(ClientOptions options, Stores& stores, std::unique_ptr<Link> link,
       std::unique_ptr<Pipeline> pipeline);

  // Takes the number of the next attempt of `call`.
  std::unique_ptr<ExchangeRunner> NewRunner(CallState& call, v1::Task task);
  // Returns the result of an exchange that has ended, and notes it in its call.
  static absl::Status RecordResult(const Exchange& exchange, CallState& call);
  // False if it was interrupted while the previous save is still running.
  bool AwaitBackground(Interruption& interruption);
  absl::StatusOr<LoadReport> ReadTogether(absl::string_view path, State& target,
                                          const LoadOptions& options, const LoadExtras& extras);
  absl::Status Accept(State& target, const LoadOptions& options);

  // Waits for the previous save.
  Call Begin(absl::string_view path, v1::Task task);
  Call BeginSave(absl::string_view path, const State& state, const SaveOptions& options);
  absl::StatusOr<SaveResult> FinishSave(Call call);
  // The part of AsyncSave that runs in the background.
  struct Background;
  void Continue(Background& work);

  std::shared_ptr<void> resources_;
  const ClientOptions options_;
  Stores& stores_;
  const std::unique_ptr<Link> link_;
  const pid_t pid_;
  const uint64_t process_;

  CallCounter calls_ = 0;

  // Made by the first ShouldSave.
  std::mutex pacer_mu_;
  std::unique_ptr<SaveScheduler> save_scheduler_;

  // Held for the foreground part of each call. The rest belongs to the current call, and so to the
  // background thread while that runs.
  // Recursive, since the program's own functions run within some calls and may make others.
  std::recursive_mutex mu_;
  PlanMemory plan_memory_;
  std::unique_ptr<Pipeline> pipeline_;
  Snapshot snapshot_;
  std::thread background_;
  std::shared_future<absl::StatusOr<SaveResult>> background_result_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_RANK_H_
