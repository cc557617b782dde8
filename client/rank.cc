#include "client/rank.h"

#include <unistd.h>

#include <array>

#include "absl/algorithm/container.h"
#include "absl/time/clock.h"
#include "client/inspect/describe.h"
#include "client/load/load_executor.h"
#include "client/protocol/task.h"
#include "client/save/save_executor.h"
#include "common/base/address.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/format/checkpoint.h"
#include "common/format/checksum.h"
#include "common/format/packed.h"
#include "common/format/shard_file.h"
#include "common/plan/binding.h"
#include "common/protocol/messages.h"
#include "common/storage/path.h"

namespace shardkeep {
namespace {

using Next = Exchange::Next;

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Returns the id of the version whose tree it used.
absl::StatusOr<std::string> BuildTarget(const std::string& path, const std::string& packed_tree,
                                        const LoadOptions& options, State& target) {
  v1::Manifest tree;
  SK_RETURN_IF_ERROR(Unpack(packed_tree, tree));
  SK_RETURN_IF_ERROR(CheckTree(tree.structure()));
  SK_RETURN_IF_ERROR(options.build_target(Describe(path, tree), target));
  return tree.commit().id();
}

// The same, from a tree that fetches its parts through the session. That can end the exchange.
absl::StatusOr<std::string> BuildTargetByLookup(Session& session, int rank,
                                                const LoadExtras& extras, State& target) {
  const auto open_session = std::make_shared<Session*>(&session);
  const auto fetch = [weak = std::weak_ptr(open_session)](
                         const std::string& name) -> absl::StatusOr<v1::StepReply::Opened> {
    const std::shared_ptr<Session*> still_open = weak.lock();
    if (!still_open) return absl::FailedPreconditionError("the target has already been built");
    Exchange& exchange = (*still_open)->exchange();
    if (exchange.ended()) return exchange.result().status();
    v1::StepRequest::Open wanted;
    wanted.set_in_parts(true);
    wanted.set_name(name);
    exchange.Open(std::move(wanted));
    if ((*still_open)->Talk() != Next::kBuildTarget) return exchange.result().status();
    return exchange.opened();
  };
  SK_ASSIGN_OR_RETURN(SavedTree opened, SavedTree::Open(session.exchange().opened(), rank, fetch));
  const auto tree = std::make_shared<SavedTree>(std::move(opened));
  SK_RETURN_IF_ERROR(extras.build_target(tree, target));
  return tree->info().id;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Rank>> Rank::Create(ClientOptions options, Storage& storage,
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
      new Rank(std::move(options), storage, std::move(link), std::move(pipeline)));
}

Rank::Rank(ClientOptions options, Storage& storage, std::unique_ptr<Link> link,
           std::unique_ptr<Pipeline> pipeline)
    : options_(std::move(options)),
      storage_(storage),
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

std::unique_ptr<Session> Rank::NewSession(v1::Task task) {
  PlanMemory* memory = task.has_save() ? &plan_memory_ : nullptr;
  Exchange exchange(MakeCaller(options_, ++attempts_, process_), std::move(task), HostName(),
                    memory);
  return std::make_unique<Session>(*link_, std::move(exchange), HeartbeatInterval(options_),
                                   options_.coordinator_timeout, pipeline_->NewInterruption());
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
  call.session = NewSession(std::move(task));
  call.session->progress().interruption = std::move(interruption);
  return call;
}

Rank::Call Rank::BeginSave(absl::string_view path, const State& state, const SaveOptions& options) {
  const absl::Status valid = CheckOptions(options);
  Call call = Begin(path, MakeTask(options_, valid.ok() ? options : SaveOptions()));
  call.status.Update(valid);
  if (!call.status.ok()) return call;
  call.status = Guarded([&] {
    SK_ASSIGN_OR_RETURN(call.state, FlattenForSave(state));
    return absl::OkStatus();
  });
  return call;
}

absl::StatusOr<SaveResult> Rank::FinishSave(Call call) {
  Session& session = *call.session;
  Exchange& exchange = session.exchange();
  if (call.status.ok()) {
    exchange.Offer(EncodePlan(call.state));
  } else {
    session.Fail(call.status);
  }
  SaveResult result;
  while (session.Talk() == Next::kCarryOut) {
    session.SetPhase(v1::PHASE_WRITING);
    const absl::Status status = Guarded([&] {
      SK_ASSIGN_OR_RETURN(
          Written written,
          ExecuteSave(*pipeline_, storage_, call.path, exchange.ticket(), options_.rank, call.state,
                      exchange.finished_plan(), session.progress()));
      result.bytes_written = 0;
      for (const v1::ShardFile& file : written.files) result.bytes_written += FileBytes(file);
      exchange.Report(written.files, std::move(written.replicas), result.bytes_written);
      return absl::OkStatus();
    });
    if (!status.ok()) session.Fail(status);
  }
  SK_RETURN_IF_ERROR(exchange.result().status());
  result.checkpoint = DescribeCommit(call.path, exchange.result()->commit(), options_.world_size);
  result.total_bytes = exchange.result()->total_bytes();
  result.plan_cached = exchange.result()->plan_cached();
  result.warnings.assign(exchange.result()->warnings().begin(),
                         exchange.result()->warnings().end());
  absl::c_move(TakeDeviceWarnings(), std::back_inserter(result.warnings));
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

PendingSave Rank::AsyncSave(absl::string_view path, const State& state,
                            const SaveOptions& options) {
  std::promise<absl::Status> staged;
  std::promise<absl::StatusOr<SaveResult>> committed;
  std::promise<Snapshot::Marks> marked;
  PendingSave pending{staged.get_future(), committed.get_future(),
                      [marks = marked.get_future().share()](const std::vector<GpuStream>& streams) {
                        return Fence(marks.get(), streams);
                      }};
  if (const absl::Status status = CheckProcess(); !status.ok()) {
    marked.set_value({});
    staged.set_value(status);
    committed.set_value(status);
    return pending;
  }
  const std::lock_guard lock(mu_);
  Call call = BeginSave(path, state, options);
  if (background_.joinable()) {  // The wait for it was interrupted.
    marked.set_value({});
    staged.set_value(call.status);
    committed.set_value(FinishSave(std::move(call)));
    return pending;
  }
  background_result_ = pending.committed;
  if (call.status.ok()) {
    call.session->SetPhase(v1::PHASE_STAGING);
    call.status =
        Guarded([&] { return snapshot_.Begin(call.state, options, call.session->progress()); });
  }
  background_ =
      std::thread([this, call = std::move(call), marked = std::move(marked),
                   staged = std::move(staged), committed = std::move(committed)]() mutable {
        Snapshot::Marks marks;
        if (call.status.ok()) {
          call.status = Guarded([&] {
            SK_ASSIGN_OR_RETURN(marks, snapshot_.Continue(call.session->progress()));
            return absl::OkStatus();
          });
        }
        marked.set_value(std::move(marks));
        call.status.Update(snapshot_.Wait());
        if (call.status.ok()) call.status = snapshot_.CheckSteady();
        call.state.owners.clear();
        staged.set_value(call.status);
        absl::StatusOr<SaveResult> result = FinishSave(std::move(call));
        if (result.ok()) absl::c_copy(snapshot_.warnings(), std::back_inserter(result->warnings));
        committed.set_value(std::move(result));
      });
  return pending;
}

absl::StatusOr<bool> Rank::ShouldSave(int64_t step) {
  SK_RETURN_IF_ERROR(CheckProcess());
  {
    const std::lock_guard lock(pacer_mu_);
    if (!pacer_)
      pacer_ =
          std::make_unique<Pacer>(*link_, options_, MakeCaller(options_, 0, process_), HostName());
  }
  return pacer_->ShouldSave(step, pipeline_->NewInterruption());
}

bool Rank::preempted() {
  if (!CheckProcess().ok()) return false;
  const std::lock_guard lock(pacer_mu_);
  return pacer_ && pacer_->preempted();
}

absl::StatusOr<v1::Contribution> Rank::Collect(const v1::CollectiveTask& task,
                                               Contribute contribute) {
  SK_RETURN_IF_ERROR(CheckProcess());
  const std::lock_guard lock(mu_);
  const std::unique_ptr<Session> session = NewSession(MakeTask(options_, task));
  Exchange& exchange = session->exchange();
  if (absl::StatusOr<v1::Contribution> given = contribute(); given.ok()) {
    v1::LocalPlan plan;
    *plan.mutable_contribution() = *std::move(given);
    const std::string bytes = plan.SerializeAsString();
    exchange.Offer(std::make_shared<EncodedPlan>(EncodedPlan{bytes, Fingerprint(bytes)}));
  } else {
    session->Fail(given.status());
  }
  v1::Contribution received;
  while (session->Talk() == Next::kCarryOut) {
    received.ParseFromString(exchange.finished_plan()) ? exchange.Report({})
                                                       : session->Fail(PlanMisfit());
  }
  SK_RETURN_IF_ERROR(exchange.result().status());
  return received;
}

absl::StatusOr<LoadReport> Rank::Load(absl::string_view path, State& target,
                                      const LoadOptions& options, const LoadExtras& extras) {
  SK_RETURN_IF_ERROR(CheckProcess());
  const std::lock_guard lock(mu_);
  SK_ASSIGN_OR_RETURN(LoadReport report, ReadTogether(path, target, options, extras));
  SK_RETURN_IF_ERROR(Accept(target, options));
  return report;
}

absl::Status Rank::Accept(State& target, const LoadOptions& options) {
  if (!options.accept) return absl::OkStatus();
  // In an attempt of its own: a program that accepts with collectives of its own must not start
  // them unless every rank will.
  const auto accept = [&]() -> absl::StatusOr<v1::Contribution> {
    SK_RETURN_IF_ERROR(Guarded([&] { return options.accept(target); }));
    return v1::Contribution();
  };
  return Collect(AcceptanceTask(), accept).status();
}

absl::StatusOr<LoadReport> Rank::ReadTogether(absl::string_view path, State& target,
                                              const LoadOptions& options,
                                              const LoadExtras& extras) {
  Call call = Begin(path, MakeTask(options_, options));
  Session& session = *call.session;
  Exchange& exchange = session.exchange();
  LoadReport report;
  const auto offer = [&] {
    std::string opened_id;
    if (extras.build_target) {
      SK_ASSIGN_OR_RETURN(opened_id, BuildTargetByLookup(session, options_.rank, extras, target));
    } else if (options.build_target) {
      SK_ASSIGN_OR_RETURN(opened_id,
                          BuildTarget(call.path, exchange.opened().tree(), options, target));
    }
    SK_ASSIGN_OR_RETURN(call.state, FlattenForLoad(target));
    exchange.Offer(EncodePlan(call.state), opened_id);
    return absl::OkStatus();
  };
  const auto read = [&] {
    session.SetPhase(v1::PHASE_READING);
    SK_ASSIGN_OR_RETURN(
        report, ExecuteLoad(*pipeline_, storage_, call.path, call.state, exchange.finished_plan(),
                            options_.world_size, session.progress(), extras.on_damage));
    exchange.Report({}, {}, report.bytes_read);
    return absl::OkStatus();
  };

  absl::Status status = call.status;
  if (options.build_target || extras.build_target) {
    v1::StepRequest::Open wanted;
    wanted.set_in_parts(extras.build_target != nullptr);
    exchange.Open(wanted);
  } else if (status.ok()) {
    status = Guarded(offer);
  }
  while (!exchange.ended()) {
    if (!status.ok()) session.Fail(status);
    const Next next = session.Talk();
    if (next == Next::kDone) break;
    status = next == Next::kBuildTarget ? Guarded(offer) : Guarded(read);
  }
  SK_RETURN_IF_ERROR(exchange.result().status());
  return report;
}

}  // namespace shardkeep
