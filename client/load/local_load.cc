#include "client/load/local_load.h"

#include "client/inspect/describe.h"
#include "client/load/load_executor.h"
#include "client/load/partial_load.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/lifecycle/damage.h"
#include "common/plan/load_planner.h"
#include "common/store/location.h"
#include "common/store/open_store.h"

namespace shardkeep {
namespace {

absl::StatusOr<PlanInputs> AsInputs(const EncodedPlan& plan) {
  PlanInputs inputs;
  SK_ASSIGN_OR_RETURN(inputs.plans.emplace_back(), ParseLocalPlan(plan.bytes));
  for (const auto& table : plan.tables) {
    SK_ASSIGN_OR_RETURN(inputs.tables[table->fingerprint], ParseTable(table->bytes));
  }
  return inputs;
}

}  // namespace

absl::StatusOr<LocalLoader> LocalLoader::Open(CheckpointStore& store, absl::string_view path,
                                              const IoOptions& io, bool protect) {
  SK_ASSIGN_OR_RETURN(std::unique_ptr<Pipeline> pipeline, Pipeline::Create(io));
  return OpenWith(store, path, std::move(pipeline), protect);
}

absl::StatusOr<LocalLoader> LocalLoader::OpenAnother(absl::string_view path) const {
  return OpenWith(StoreFor(path), path, pipeline_, /*protect=*/true);
}

absl::StatusOr<LocalLoader> LocalLoader::OpenWith(CheckpointStore& store, absl::string_view path,
                                                  std::shared_ptr<Pipeline> pipeline,
                                                  bool protect) {
  SK_ASSIGN_OR_RETURN(std::string clean, CleanPath(path));
  std::unique_ptr<Lease> lease = protect ? Lease::ForLoad(store, clean) : nullptr;
  SK_ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(store, clean));
  LocalLoader loader(store, std::move(clean), std::move(checkpoint), std::move(pipeline));
  loader.lease_ = std::move(lease);
  return loader;
}

absl::StatusOr<SideFileContents> LocalLoader::SideFiles() const {
  return ReadCheckedSideFiles(store_->blobs(), path_, checkpoint_.manifest());
}

Metadata LocalLoader::Tree() const { return Describe(path_, checkpoint_.Tree()); }

absl::StatusOr<LoadReport> LocalLoader::Fill(State& target, const LoadOptions& options, int rank,
                                             const LoadExtras& extras) {
  if (rank < 0) return Invalid("the rank ", rank, " is negative");
  Progress progress{pipeline_->NewInterruption()};
  if (options.build_target)
    SK_RETURN_IF_ERROR(Guarded([&] { return options.build_target(Tree(), target); }));
  if (extras.build_target) {
    SK_RETURN_IF_ERROR(Guarded(
        [&] { return extras.build_target(std::make_shared<SavedTree>(Tree(), rank), target); }));
  }
  SK_ASSIGN_OR_RETURN(const FlatState flat, FlattenForLoad(target));
  SK_ASSIGN_OR_RETURN(const PlanInputs inputs, AsInputs(*EncodePlan(flat)));
  SK_ASSIGN_OR_RETURN(
      const std::vector<std::string> plans,
      PlanLoad(checkpoint_, inputs, {options.allow_partial, options.strict_dtypes}, rank));
  SK_ASSIGN_OR_RETURN(LoadReport report, ExecuteLoad(*pipeline_, store_->blobs(), path_, flat,
                                                     plans[0], 0, progress, extras.on_damage));
  if (options.allow_partial) WarnOfPartialLoad(report);
  if (options.accept) SK_RETURN_IF_ERROR(Guarded([&] { return options.accept(target); }));
  return report;
}

absl::StatusOr<LoadReport> LocalLoader::Load(State& target, const LoadOptions& options, int rank,
                                             const LoadExtras& extras) {
  absl::StatusOr<LoadReport> report = Fill(target, options, rank, extras);
  if (report.ok()) return report;
  return Annotate(report.status(), absl::StrCat("load of ", Printable(path_), " failed"));
}

absl::StatusOr<LoadReport> Load(absl::string_view path, State& target,
                                const LocalLoadOptions& options) {
  SK_ASSIGN_OR_RETURN(LocalLoader loader, LocalLoader::Open(StoreFor(path), path, options.io));
  return loader.Load(target, options.load, options.rank);
}

absl::StatusOr<State> Read(absl::string_view path, const Selection& selection,
                           const IoOptions& io) {
  LocalLoadOptions options{.rank = selection.rank, .io = io};
  options.load.build_target = [&](const Metadata& metadata, State& target) {
    SK_ASSIGN_OR_RETURN(target, AllocateTarget(metadata, selection));
    return absl::OkStatus();
  };
  State state;
  SK_RETURN_IF_ERROR(Load(path, state, options).status());
  return state;
}

}  // namespace shardkeep
