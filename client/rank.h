// The implementation of Client. It carries each of one rank's calls from the state to the outcome.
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
#include "client/save/save_executor.h"
#include "client/schedule/save_scheduler.h"
#include "common/store/open_store.h"
#include "shardkeep/client.h"

namespace shardkeep {

// Sends an asynchronous save elsewhere than to the store.
struct SaveDetour {
  // Changes the task before the save begins.
  std::function<void(v1::Task&)> amend;
  // Takes the attempt to its end. The status is that of the rank's preparations.
  std::function<absl::StatusOr<SaveResult>(ExchangeDriver&, Pipeline&, const FlatState&,
                                           const absl::Status&)>
      finish;
};

// The methods have the contracts of the Client methods with the same names.
class Rank {
 public:
  // `stores` must outlive the rank. If `link` is null, the rank connects to the address in
  // `options`.
  static absl::StatusOr<std::unique_ptr<Rank>> Create(ClientOptions options, Stores& stores,
                                                      std::unique_ptr<Link> link = nullptr);
  ~Rank();

  static Rank& Of(Client& client) { return *client.rank_; }

  absl::StatusOr<SaveResult> Save(absl::string_view path, const State& state,
                                  const SaveOptions& options);
  // If `go_ahead` is valid, the save waits for it after the state has been staged. If it holds an
  // error, the save fails with that error on all ranks.
  PendingSave AsyncSave(absl::string_view path, const State& state, const SaveOptions& options,
                        std::shared_future<absl::Status> go_ahead = {}, SaveDetour detour = {});
  absl::StatusOr<LoadReport> Load(absl::string_view path, State& target, const LoadOptions& options,
                                  const LoadExtras& extras = {});
  absl::StatusOr<std::optional<LoadReport>> LoadLatest(absl::string_view run, State& target,
                                                       const LoadOptions& options,
                                                       const ResumeOptions& resume = {});

  absl::StatusOr<bool> ShouldSave(int64_t step);
  bool preempted();
  // Returns why the coordinator would refuse to work on a bucket's URL, or an empty string.
  absl::StatusOr<std::string> RefusalOf(absl::string_view url);

  absl::Status FailSave(absl::string_view path, const absl::Status& cause);

  // Fails the attempt with the number `attempt` on all ranks, on behalf of a rank that has left the
  // call early, and returns the error that the ranks get. FailuresOf that error is empty if the
  // coordinator gave no answer within `patience`. Abandon starts no thread and waits for no other
  // call.
  absl::Status Abandon(uint64_t attempt, v1::Task task, const absl::Status& cause,
                       absl::Duration patience);

  // Keeps `resources`, such as a private coordinator, until all else of this rank is destroyed.
  void KeepAlive(std::shared_ptr<void> resources) { resources_ = std::move(resources); }

  CallCounter& calls() { return calls_; }
  Collectives collectives() { return Collectives(this); }
  Stores& stores() { return stores_; }
  const ClientOptions& options() const { return options_; }

  // Collect runs one collective and returns the values that this rank receives. An error from
  // `contribute` ends the collective at once.
  using Contribute = absl::FunctionRef<absl::StatusOr<v1::Contribution>()>;
  absl::StatusOr<v1::Contribution> Collect(const v1::CollectiveTask& task, Contribute contribute);

  // Waits for the previous asynchronous save, and has `drive` take the current call's next attempt
  // to its end. `drive` gets the status of the rank's preparations.
  absl::Status Drive(v1::Task task,
                     absl::FunctionRef<void(ExchangeDriver&, const absl::Status&)> drive);
  // Starts an attempt that runs beside the rank's calls, under a number that none of them takes.
  std::unique_ptr<ExchangeRunner> NewSideRunner(uint64_t number, v1::Task task,
                                                Interruption interruption);

  // Returns FailedPrecondition in a forked child, where gRPC would hang and break the parent's
  // connection.
  absl::Status CheckProcess() const;

 private:
  // One attempt. Even an attempt whose arguments are invalid takes a number and tells the other
  // ranks of its failure.
  struct Call {
    std::unique_ptr<ExchangeRunner> runner;
    std::string path;
    FlatState state;
    bool strict_replicas = false;
    // Only rank 0 has side files.
    std::map<std::string, std::string> side_files;
    SaveDetour detour;
    // The first error on this rank.
    absl::Status status;
  };

  Rank(ClientOptions options, Stores& stores, std::unique_ptr<Link> link,
       std::unique_ptr<Pipeline> pipeline);

  // Starts the next attempt of `call`, and returns its runner.
  std::unique_ptr<ExchangeRunner> NewRunner(CallState& call, v1::Task task);
  // Returns the result of an exchange that has ended, and records in `call` whether it failed on
  // all ranks.
  static absl::Status RecordResult(const Exchange& exchange, CallState& call);
  // Waits for the previous asynchronous save. Returns false if the wait was interrupted while that
  // save is still running.
  bool AwaitBackground(Interruption& interruption);
  absl::StatusOr<LoadReport> ReadTogether(absl::string_view path, State& target,
                                          const LoadOptions& options, const LoadExtras& extras);
  absl::Status Accept(State& target, const LoadOptions& options);

  // Waits for the previous asynchronous save, and then starts an attempt.
  Call Begin(absl::string_view path, v1::Task task);
  Call BeginSave(absl::string_view path, const State& state, const SaveOptions& options,
                 SaveDetour detour = {});
  absl::StatusOr<SaveResult> FinishSave(Call call);
  absl::StatusOr<SaveResult> SaveToStore(const Call& call);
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

  // The first call of ShouldSave creates the scheduler.
  std::mutex scheduler_mu_;
  std::unique_ptr<SaveScheduler> save_scheduler_;

  // This mutex is held for the foreground part of each call. The members below belong to the
  // current call, and so to the background thread while that runs. The mutex is recursive because
  // some calls run the program's own functions, which may make further calls.
  std::recursive_mutex mu_;
  PlanCache plan_cache_;
  SaveMemory save_memory_;
  std::unique_ptr<Pipeline> pipeline_;
  Snapshot snapshot_;
  std::thread background_;
  std::shared_future<absl::StatusOr<SaveResult>> background_result_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_RANK_H_
