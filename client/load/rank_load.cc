// The part of Rank that loads.
#include "client/inspect/describe.h"
#include "client/load/load_executor.h"
#include "client/load/partial_load.h"
#include "client/peer/tcp_network.h"
#include "client/protocol/task.h"
#include "client/rank.h"
#include "client/tier/copy_reads.h"
#include "common/base/status.h"
#include "common/format/checkpoint.h"
#include "common/format/packed.h"
#include "common/lifecycle/held_lease.h"

namespace shardkeep {
namespace {

using Next = Exchange::Next;

// Calls options.build_target, and returns the id of the checkpoint whose tree it used.
absl::StatusOr<std::string> BuildTarget(const std::string& path, const std::string& packed_tree,
                                        const LoadOptions& options, State& target) {
  v1::Manifest tree;
  SK_RETURN_IF_ERROR(Unpack(packed_tree, tree));
  SK_RETURN_IF_ERROR(CheckTree(tree.structure()));
  SK_RETURN_IF_ERROR(options.build_target(Describe(path, tree), target));
  return tree.commit().id();
}

// Does what BuildTarget does, with a tree that fetches its parts through the runner. A fetch can
// end the exchange.
absl::StatusOr<std::string> BuildTargetByLookup(ExchangeRunner& runner, int rank,
                                                const LoadExtras& extras, State& target) {
  const auto live_runner = std::make_shared<ExchangeRunner*>(&runner);
  const auto fetch = [weak = std::weak_ptr(live_runner)](
                         const std::string& name) -> absl::StatusOr<v1::StepReply::Opened> {
    const std::shared_ptr<ExchangeRunner*> still_open = weak.lock();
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
  SK_ASSIGN_OR_RETURN(SavedTree opened, SavedTree::Open(runner.exchange().opened(), rank, fetch));
  const auto tree = std::make_shared<SavedTree>(std::move(opened));
  SK_RETURN_IF_ERROR(extras.build_target(tree, target));
  return tree->info().id;
}

}  // namespace

absl::StatusOr<LoadReport> Rank::Load(absl::string_view path, State& target,
                                      const LoadOptions& options, const LoadExtras& extras) {
  SK_RETURN_IF_ERROR(CheckProcess());
  const std::lock_guard lock(mu_);
  const CallScope scope(calls_);
  SK_ASSIGN_OR_RETURN(LoadReport report, ReadTogether(path, target, options, extras));
  SK_RETURN_IF_ERROR(Accept(target, options));
  return report;
}

absl::Status Rank::Accept(State& target, const LoadOptions& options) {
  if (!options.accept) return absl::OkStatus();
  // Acceptance is a separate attempt, because a program whose `accept` runs its own collectives
  // must not start them unless every rank will.
  const auto accept = [&]() -> absl::StatusOr<v1::Contribution> {
    SK_RETURN_IF_ERROR(Guarded([&] { return options.accept(target); }));
    return v1::Contribution();
  };
  return Collect(AcceptanceTask(), accept).status();
}

absl::StatusOr<LoadReport> Rank::ReadTogether(absl::string_view path, State& target,
                                              const LoadOptions& options,
                                              const LoadExtras& extras) {
  const CallScope scope(calls_);
  v1::Task task = MakeTask(options_, options);
  const bool is_stored = extras.copies == nullptr;
  if (!is_stored) task.mutable_load()->set_copy_id(extras.copies->id());
  Call call = Begin(path, std::move(task));
  std::unique_ptr<Lease> lease;
  if (is_stored && options_.rank == 0 && call.status.ok())
    lease = Lease::ForLoad(stores_.For(call.path), call.path);
  ExchangeRunner& runner = *call.runner;
  Exchange& exchange = runner.exchange();
  LoadReport report;
  BlobStore& blobs = stores_.For(call.path).blobs();
  const std::unique_ptr<TcpNetwork> network =
      is_stored && options_.read_once != ReadOnce::kNever ? TcpNetwork::Create(options_) : nullptr;
  // This serves the other ranks until the attempt has ended.
  std::optional<SharedReads> shared;
  const auto offer = [&] {
    std::string opened_id;
    if (extras.build_target) {
      SK_ASSIGN_OR_RETURN(opened_id, BuildTargetByLookup(runner, options_.rank, extras, target));
    } else if (options.build_target) {
      SK_ASSIGN_OR_RETURN(opened_id,
                          BuildTarget(call.path, exchange.opened().tree(), options, target));
    }
    SK_ASSIGN_OR_RETURN(call.state, FlattenForLoad(target));
    exchange.Offer(EncodePlan(call.state, {}, network ? &network->own() : nullptr), opened_id);
    return absl::OkStatus();
  };
  const auto read = [&] {
    runner.SetPhase(v1::PHASE_READING);
    if (network) shared.emplace(*network, blobs, network->own());
    SK_ASSIGN_OR_RETURN(
        report, ExecuteLoad(*pipeline_, blobs, call.path, call.state, exchange.finished_plan(),
                            options_.world_size, runner.progress(), extras.on_damage,
                            shared ? &*shared : nullptr, extras.copies));
    exchange.Report({}, {},
                    report.bytes_read + (shared ? shared->bytes_read() : 0) +
                        report.bytes_from_node + report.bytes_from_peers);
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
    if (!status.ok()) runner.Fail(status);
    const Next next = runner.Talk();
    if (next == Next::kDone) break;
    status = next == Next::kBuildTarget ? Guarded(offer) : Guarded(read);
  }
  SK_RETURN_IF_ERROR(RecordResult(exchange, scope.call()));
  if (shared) {
    report.bytes_read += shared->bytes_read();
    report.bytes_from_peers = shared->bytes_from_peers();
    for (std::string& warning : shared->Warnings()) report.warnings.push_back(std::move(warning));
  }
  if (options.allow_partial) WarnOfPartialLoad(report);
  return report;
}

}  // namespace shardkeep
