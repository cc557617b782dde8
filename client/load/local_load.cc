#include "client/load/local_load.h"

#include "client/inspect/describe.h"
#include "client/load/load_executor.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/plan/load_planner.h"
#include "common/storage/path.h"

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

absl::StatusOr<LoadReport> LoadFrom(Storage& storage, const std::string& path,
                                    const Checkpoint& checkpoint, State& target,
                                    const LocalLoadOptions& options) {
  const LoadOptions& load = options.load;
  if (options.rank < 0) return Invalid("the rank ", options.rank, " is negative");
  SK_ASSIGN_OR_RETURN(const std::unique_ptr<Pipeline> pipeline, Pipeline::Create(options.io));
  if (load.build_target) {
    SK_RETURN_IF_ERROR(
        Guarded([&] { return load.build_target(Describe(path, checkpoint.Tree()), target); }));
  }
  SK_ASSIGN_OR_RETURN(const FlatState flat, FlattenForLoad(target));
  SK_ASSIGN_OR_RETURN(const PlanInputs inputs, AsInputs(*EncodePlan(flat)));
  SK_ASSIGN_OR_RETURN(
      const std::vector<std::string> plans,
      PlanLoad(checkpoint, inputs, {load.allow_partial, load.strict_dtypes}, options.rank));
  Progress progress;
  SK_ASSIGN_OR_RETURN(LoadReport report,
                      ExecuteLoad(*pipeline, storage, path, flat, plans[0], 0, progress));
  if (load.accept) SK_RETURN_IF_ERROR(Guarded([&] { return load.accept(target); }));
  return report;
}

}  // namespace

absl::StatusOr<LoadReport> LoadLocally(Storage& storage, absl::string_view path, State& target,
                                       const LocalLoadOptions& options) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(path));
  SK_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(storage, clean));
  absl::StatusOr<LoadReport> report = LoadFrom(storage, clean, checkpoint, target, options);
  if (report.ok()) return report;
  return Annotate(report.status(), absl::StrCat("load of ", Printable(clean), " failed"));
}

absl::StatusOr<LoadReport> Load(absl::string_view path, State& target,
                                const LocalLoadOptions& options) {
  return LoadLocally(LocalStorage(), path, target, options);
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
