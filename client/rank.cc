#include "client/rank.h"

#include <unistd.h>

#include "absl/algorithm/container.h"
#include "absl/time/clock.h"
#include "client/environment.h"
#include "client/inspect/describe.h"
#include "client/protocol/task.h"
#include "client/save/save_executor.h"
#include "common/base/address.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/format/shard_file.h"
#include "common/plan/binding.h"
#include "common/protocol/messages.h"
#include "common/store/location.h"
#include "common/store/side_files.h"
#include "shardkeep/failure.h"

namespace shardkeep {
namespace {

using Next = Exchange::Next;

constexpr absl::Duration kAbandonPause = absl::Milliseconds(200);

// Writes the copies of the side files of a save that has been committed.
absl::Status PublishSideFiles(BlobStore& blobs, const std::string& path, const v1::Outcome& outcome,
                              const SideFileContents& contents) {
  SK_RETURN_IF_ERROR(
      Annotate(WriteSideFileCopies(blobs, path, contents, /*keep_changed=*/false).status(),
               "the checkpoint is saved, but the copies of its side files are not"));
  if (outcome.side_file_count() == contents.size()) return absl::OkStatus();
  return absl::UnimplementedError(
      "the side files are written, but are no part of the commit; upgrade the coordinator");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Rank>> Rank::Create(ClientOptions options, Stores& stores,
                                                   std::unique_ptr<Link> link) {
  SK_RETURN_IF_ERROR(CompleteOptions(options));
  SK_ASSIGN_OR_RETURN(std::unique_ptr<Pipeline> pipeline, Pipeline::Create(options.io));
  if (!link) {
    SK_ASSIGN_OR_RETURN(const Address address, ParseAddress(options.address));
    absl::SleepFor(ConnectDelay(options.world_size));
    SK_ASSIGN_OR_RETURN(link,
                        ConnectLink(address.ToString(), options, pipeline->NewInterruption()));
  }
  return std::unique_ptr<Rank>(
      new Rank(std::move(options), stores, std::move(link), std::move(pipeline)));
}

Rank::Rank(ClientOptions options, Stores& stores, std::unique_ptr<Link> link,
           std::unique_ptr<Pipeline> pipeline)
    : options_(std::move(options)),
      stores_(stores),
      link_(std::move(link)),
      pid_(getpid()),
      process_(RandomNumber()),
      pipeline_(std::move(pipeline)),
      snapshot_(*pipeline_) {}

Rank::~Rank() {
  if (background_.joinable()) background_.join();
}

absl::Status Rank::CheckProcess() const {
  if (getpid() == pid_) return absl::OkStatus();
  return absl::FailedPreconditionError("a forked child cannot use its parent's Shardkeep client");
}

std::unique_ptr<ExchangeRunner> Rank::NewRunner(CallState& call, v1::Task task) {
  PlanCache* cache = task.has_save() ? &plan_cache_ : nullptr;
  Exchange exchange(MakeCaller(options_, call.next_attempt(), process_), std::move(task),
                    HostName(), cache);
  // This throws if the runner's thread cannot start, in which case the attempt has not begun.
  auto runner =
      std::make_unique<ExchangeRunner>(*link_, std::move(exchange), HeartbeatInterval(options_),
                                       options_.coordinator_timeout, pipeline_->NewInterruption());
  call.BeginAttempt(/*is_save=*/cache != nullptr);
  return runner;
}

std::unique_ptr<ExchangeRunner> Rank::NewSideRunner(uint64_t number, v1::Task task,
                                                    Interruption interruption) {
  return std::make_unique<ExchangeRunner>(
      *link_,
      Exchange(MakeCaller(options_, number, process_), std::move(task), HostName(), nullptr),
      HeartbeatInterval(options_), options_.coordinator_timeout, std::move(interruption));
}

absl::Status Rank::Drive(v1::Task task,
                         absl::FunctionRef<void(ExchangeDriver&, const absl::Status&)> drive) {
  SK_RETURN_IF_ERROR(CheckProcess());
  const std::lock_guard lock(mu_);
  const CallScope scope(calls_);
  const std::string path = task.path();
  const Call call = Begin(path, std::move(task));
  drive(*call.runner, call.status);
  return RecordResult(call.runner->exchange(), scope.call());
}

bool Rank::AwaitBackground(Interruption& interruption) {
  if (!background_.joinable()) return true;
  while (background_result_.wait_for(Interruption::kInterval) == std::future_status::timeout) {
    if (interruption.Fired()) return false;
  }
  background_.join();
  return true;
}

Rank::Call Rank::Begin(absl::string_view path, v1::Task task) {
  Call call;
  Interruption interruption = pipeline_->NewInterruption();
  if (!AwaitBackground(interruption)) call.status = Interruption::Error();
  const absl::StatusOr<std::string> clean = CleanPath(path);
  call.status.Update(clean.status());
  call.path = clean.value_or("");
  task.set_path(call.path);
  call.runner = NewRunner(CallScope(calls_).call(), std::move(task));
  call.runner->progress().interruption = std::move(interruption);
  return call;
}

Rank::Call Rank::BeginSave(absl::string_view path, const State& state, const SaveOptions& options,
                           SaveDetour detour) {
  const absl::Status valid = CheckOptions(options);
  v1::Task task = MakeTask(options_, valid.ok() ? options : SaveOptions());
  if (detour.amend) detour.amend(task);
  Call call = Begin(path, std::move(task));
  call.detour = std::move(detour);
  call.status.Update(valid);
  call.strict_replicas = options.strict_replicas;
  if (!call.status.ok()) return call;
  call.status = Guarded([&] {
    SK_ASSIGN_OR_RETURN(call.state, FlattenForSave(state));
    if (options_.rank == 0) call.side_files = options.side_files;
    return absl::OkStatus();
  });
  return call;
}

absl::StatusOr<SaveResult> Rank::FinishSave(Call call) {
  absl::StatusOr<SaveResult> result =
      call.detour.finish ? call.detour.finish(*call.runner, *pipeline_, call.state, call.status)
                         : SaveToStore(call);
  if (result.ok()) absl::c_move(TakeDeviceWarnings(), std::back_inserter(result->warnings));
  return result;
}

absl::StatusOr<SaveResult> Rank::SaveToStore(const Call& call) {
  ExchangeRunner& runner = *call.runner;
  Exchange& exchange = runner.exchange();
  const auto make_plan = [&]() -> absl::StatusOr<std::shared_ptr<const EncodedPlan>> {
    SK_RETURN_IF_ERROR(call.status);
    return EncodePlan(call.state);
  };
  SaveResult result;
  const auto write = [&] {
    const SaveJob job{call.path,
                      exchange.plan_id(),
                      static_cast<uint32_t>(options_.rank),
                      exchange.finished_plan(),
                      call.strict_replicas,
                      exchange.reuse_offer(),
                      options_.min_reused_bytes > 0 ? &save_memory_ : nullptr};
    SK_ASSIGN_OR_RETURN(Written written, ExecuteSave(*pipeline_, stores_.For(call.path).blobs(),
                                                     call.state, job, runner.progress()));
    if (!call.side_files.empty()) {
      SK_RETURN_IF_ERROR(WriteSideFilePack(stores_.For(call.path).blobs(), call.path,
                                           exchange.plan_id(), call.side_files));
    }
    result.bytes_written = 0;
    for (const v1::ShardFile& file : written.files) {
      if (file.origin().empty()) result.bytes_written += FileBytes(file);
    }
    exchange.Report(written.files, std::move(written.replicas), result.bytes_written,
                    ReportNonFinite(written.non_finite, options_.world_size),
                    std::move(written.changes));
    return absl::OkStatus();
  };
  SK_RETURN_IF_ERROR(RunAttempt(runner, make_plan, v1::PHASE_WRITING, write));
  result.checkpoint = DescribeCommit(call.path, exchange.result()->commit(), options_.world_size);
  result.total_bytes = exchange.result()->total_bytes();
  result.plan_cached = exchange.result()->plan_cached();
  result.warnings.assign(exchange.result()->warnings().begin(),
                         exchange.result()->warnings().end());
  if (!call.side_files.empty()) {
    // The checkpoint is committed, so a failure from here on is only a warning.
    const absl::Status copied = Guarded([&] {
      return PublishSideFiles(stores_.For(call.path).blobs(), call.path, *exchange.result(),
                              call.side_files);
    });
    if (!copied.ok()) result.warnings.emplace_back(copied.message());
  }
  return result;
}

absl::StatusOr<SaveResult> Rank::Save(absl::string_view path, const State& state,
                                      const SaveOptions& options) {
  SK_RETURN_IF_ERROR(CheckProcess());
  const std::lock_guard lock(mu_);
  Call call = BeginSave(path, state, options);
  if (call.status.ok()) call.status = pipeline_->Follow(call.state.streams);
  return FinishSave(std::move(call));
}

absl::Status Rank::FailSave(absl::string_view path, const absl::Status& cause) {
  SK_RETURN_IF_ERROR(CheckProcess());
  const std::lock_guard lock(mu_);
  Call call = Begin(path, MakeTask(options_, SaveOptions()));
  call.status.Update(cause.ok() ? absl::InternalError("no cause was given") : cause);
  return FinishSave(std::move(call)).status();
}

absl::Status Rank::Abandon(uint64_t attempt, v1::Task task, const absl::Status& cause,
                           absl::Duration patience) {
  SK_RETURN_IF_ERROR(CheckProcess());
  Exchange exchange(MakeCaller(options_, attempt, process_), std::move(task), HostName(), nullptr);
  exchange.Fail(cause, v1::PHASE_PREPARING);
  Interruption interruption = pipeline_->NewInterruption();
  const absl::Time deadline = absl::Now() + patience;
  const auto is_late = [&] { return interruption.Fired() || absl::Now() > deadline; };
  while (!exchange.ended()) {
    absl::StatusOr<v1::StepReply> reply = link_->Step(exchange.request(), is_late);
    const absl::Status sent = reply.status();
    if (sent.ok() && exchange.OnReply(*std::move(reply)) == Next::kDone) break;
    if (!sent.ok() && !absl::IsUnavailable(sent)) {
      exchange.GiveUp(sent);
    } else if (is_late()) {
      exchange.GiveUp(absl::UnavailableError("the coordinator has not answered"));
    } else {
      absl::SleepFor(Jittered(kAbandonPause));
    }
  }
  return exchange.result().status();
}

struct Rank::Background {
  Call call;
  std::shared_future<absl::Status> go_ahead;
  std::promise<Snapshot::Marks> marked;
  std::promise<absl::Status> staged;
  std::promise<absl::StatusOr<SaveResult>> committed;
};

PendingSave Rank::AsyncSave(absl::string_view path, const State& state, const SaveOptions& options,
                            std::shared_future<absl::Status> go_ahead, SaveDetour detour) {
  const auto work = std::make_shared<Background>();
  work->go_ahead = std::move(go_ahead);
  PendingSave pending{
      work->staged.get_future(), work->committed.get_future(),
      [marks = work->marked.get_future().share()](const std::vector<GpuStream>& streams) {
        return WaitForCopies(marks.get(), streams);
      }};
  if (const absl::Status status = CheckProcess(); !status.ok()) {
    work->marked.set_value({});
    work->staged.set_value(status);
    work->committed.set_value(status);
    return pending;
  }
  const std::lock_guard lock(mu_);
  Call& call = work->call = BeginSave(path, state, options, std::move(detour));
  if (background_.joinable()) {  // The wait for the previous save was interrupted.
    work->marked.set_value({});
    work->staged.set_value(call.status);
    work->committed.set_value(FinishSave(std::move(call)));
    return pending;
  }
  background_result_ = pending.committed;
  if (call.status.ok()) {
    call.runner->SetPhase(v1::PHASE_STAGING);
    call.status =
        Guarded([&] { return snapshot_.Begin(call.state, options, call.runner->progress()); });
  }
  const absl::Status started = Guarded([&] {
    background_ = std::thread([this, work] { Continue(*work); });
    return absl::OkStatus();
  });
  if (!started.ok()) {
    call.status.Update(Annotate(started, "its thread could not start"));
    Continue(*work);
  }
  return pending;
}

void Rank::Continue(Background& work) {
  Call& call = work.call;
  Snapshot::Marks marks;
  if (call.status.ok()) {
    call.status = Guarded([&] {
      SK_ASSIGN_OR_RETURN(marks, snapshot_.Continue(call.runner->progress()));
      return absl::OkStatus();
    });
  }
  work.marked.set_value(std::move(marks));
  call.status.Update(snapshot_.Wait());
  if (call.status.ok()) call.status = snapshot_.CheckSteady();
  call.state.owners.clear();
  work.staged.set_value(call.status);
  if (call.status.ok() && work.go_ahead.valid()) call.status = work.go_ahead.get();
  absl::StatusOr<SaveResult> result = FinishSave(std::move(call));
  if (result.ok()) absl::c_copy(snapshot_.warnings(), std::back_inserter(result->warnings));
  work.committed.set_value(std::move(result));
}

absl::StatusOr<bool> Rank::ShouldSave(int64_t step) {
  SK_RETURN_IF_ERROR(CheckProcess());
  {
    const std::lock_guard lock(scheduler_mu_);
    if (!save_scheduler_)
      save_scheduler_ = std::make_unique<SaveScheduler>(
          *link_, options_, MakeCaller(options_, 0, process_), HostName());
  }
  return save_scheduler_->ShouldSave(step, pipeline_->NewInterruption());
}

absl::StatusOr<std::string> Rank::RefusalOf(absl::string_view url) {
  SK_RETURN_IF_ERROR(CheckProcess());
  v1::LocateRequest request;
  SK_ASSIGN_OR_RETURN(*request.mutable_url(), CleanPath(url));
  Interruption interruption = pipeline_->NewInterruption();
  const absl::Time deadline = absl::Now() + options_.coordinator_timeout;
  const auto is_late = [&] { return interruption.Fired() || absl::Now() > deadline; };
  while (true) {
    const absl::StatusOr<v1::LocateReply> reply = link_->Locate(request, is_late);
    if (reply.ok()) return reply->refusal();
    if (absl::IsUnimplemented(reply.status())) return "the coordinator is too old for buckets";
    if (!absl::IsUnavailable(reply.status()) || is_late()) return reply.status();
    absl::SleepFor(Jittered(kAbandonPause));
  }
}

bool Rank::preempted() {
  if (!CheckProcess().ok()) return false;
  const std::lock_guard lock(scheduler_mu_);
  return save_scheduler_ && save_scheduler_->preempted();
}

absl::StatusOr<v1::Contribution> Rank::Collect(const v1::CollectiveTask& task,
                                               Contribute contribute) {
  SK_RETURN_IF_ERROR(CheckProcess());
  const std::lock_guard lock(mu_);
  const CallScope scope(calls_);
  const std::unique_ptr<ExchangeRunner> runner = NewRunner(scope.call(), MakeTask(options_, task));
  Exchange& exchange = runner->exchange();
  if (absl::StatusOr<v1::Contribution> given = contribute(); given.ok()) {
    exchange.Offer(EncodeContribution(*std::move(given)));
  } else {
    runner->Fail(given.status());
  }
  v1::Contribution received;
  while (runner->Talk() == Next::kCarryOut) {
    received.ParseFromString(exchange.finished_plan()) ? exchange.Report({})
                                                       : runner->Fail(PlanMisfit());
  }
  SK_RETURN_IF_ERROR(RecordResult(exchange, scope.call()));
  return received;
}

absl::Status Rank::RecordResult(const Exchange& exchange, CallState& call) {
  const absl::Status& status = exchange.result().status();
  call.last_failed_for_all = !absl::IsUnknown(status) && !FailuresOf(status).empty();
  return status;
}

}  // namespace shardkeep
