#include "server/rendezvous/save_draft.h"

#include "common/base/status.h"
#include "common/format/checkpoint.h"
#include "common/format/checksum.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/plan/save_planner.h"
#include "common/protocol/non_finite_report.h"
#include "common/protocol/replicas.h"

namespace shardkeep {

absl::StatusOr<std::shared_ptr<SavePlanEntry>> MakePlanEntry(v1::Structure structure) {
  auto entry = std::make_shared<SavePlanEntry>();
  SK_ASSIGN_OR_RETURN(entry->file_map, MapFiles(structure));
  entry->finished.bytes.resize(structure.world_size());
  for (const FileMap::File& file : entry->file_map.files) {
    entry->finished.bytes[file.rank] += file.tensor_bytes;
  }
  entry->metadata = Named(std::move(structure));
  return entry;
}

std::string StateKeyOf(const PlanInputs& inputs) {
  std::string fingerprints;
  for (const LocalPlanPtr& plan : inputs.plans) fingerprints += plan->fingerprint;
  return Fingerprint(fingerprints);
}

absl::StatusOr<SavePlanCache::Plan> SavePlanCache::FindOrMakePlan(const v1::SaveTask& task,
                                                                  const std::string& state_key,
                                                                  const PlanInputs& inputs,
                                                                  const Steadiness& steadiness,
                                                                  const ChargeMemory& charge) {
  const bool to_lowest_rank = task.dedup_to_lowest_rank();
  const Steadiness* const learned = task.min_reused_bytes() > 0 ? &steadiness : nullptr;
  std::string key =
      absl::StrCat(to_lowest_rank ? "L" : "B", state_key, learned ? learned->PlanKey() : "");
  if (auto cached = Find(key)) return Plan{std::move(cached), true};

  SK_ASSIGN_OR_RETURN(PlannedSave planned, PlanSave(inputs, to_lowest_rank, charge, learned));
  SK_ASSIGN_OR_RETURN(const std::shared_ptr<SavePlanEntry> entry,
                      MakePlanEntry(std::move(planned.structure)));
  entry->key = std::move(key);
  entry->finished.plans = std::move(planned.finished_plans);
  for (const std::string& plan : entry->finished.plans) {
    entry->finished.fingerprints.push_back(Fingerprint(plan));
  }
  Keep(entry);
  return Plan{entry};
}

std::shared_ptr<const SavePlanEntry> SavePlanCache::Find(const std::string& key) {
  const absl::MutexLock lock(&mu_);
  return entry_ && entry_->key == key ? entry_ : nullptr;
}

void SavePlanCache::Keep(std::shared_ptr<const SavePlanEntry> entry) {
  const absl::MutexLock lock(&mu_);
  entry_.swap(entry);
}

std::shared_ptr<const ReuseBase> SavePlanCache::FindBase(const std::string& state_key,
                                                         const std::string& path) {
  const absl::MutexLock lock(&mu_);
  for (const auto& [key, base] : bases_) {
    if (key == state_key && base->Serves(path)) return base;
  }
  return nullptr;
}

void SavePlanCache::KeepBase(const std::string& state_key, std::shared_ptr<const ReuseBase> base) {
  constexpr size_t kBasesKept = 4;
  const absl::MutexLock lock(&mu_);
  std::erase_if(
      bases_, [&](auto& old) { return old.first == state_key && old.second->Serves(base->path); });
  bases_.emplace_front(state_key, std::move(base));
  if (bases_.size() > kBasesKept) bases_.pop_back();
}

absl::StatusOr<v1::Manifest> DraftManifest(const SavePlanEntry& plan, const v1::AttemptId& id,
                                           absl::Time now, Reports& reports,
                                           std::vector<std::string>& warnings) {
  const v1::SaveTask& task = reports.task.save();
  SK_RETURN_IF_ERROR(Annotate(CheckFiles(reports.files, plan.file_map), "malformed report"));
  if (!reports.differing_replicas.empty()) {
    warnings.push_back(DescribeDifferences(plan.metadata.structure, reports.differing_replicas));
    if (task.strict_replicas()) return Invalid(warnings.back());
  }
  v1::Manifest manifest;
  *manifest.mutable_structure() = plan.metadata.structure;
  manifest.mutable_files()->Swap(&reports.files);
  *manifest.mutable_side_files() = task.side_files();
  v1::Commit& commit = *manifest.mutable_commit();
  commit.set_id(reports.plan_id);
  *commit.mutable_attempt() = id;
  const std::optional<int64_t> step =
      task.has_step() ? task.step() : StepInName(reports.task.path());
  if (step) commit.set_step(*step);
  commit.set_step_given(task.has_step());
  commit.set_time_us(absl::ToUnixMicros(now));
  *commit.mutable_metrics() = task.metrics();
  // Ranks of the first release do not count NaNs, so it is unknown whether their checkpoints are
  // clean.
  if (reports.non_finite.size() != reports.task.world_size()) return manifest;
  SK_RETURN_IF_ERROR(
      Annotate(MergeNonFinite(reports.non_finite, plan.file_map, manifest), "malformed report"));
  commit.set_clean(true);
  return manifest;
}

v1::Outcome SuccessOf(const v1::Manifest& manifest, bool plan_cached,
                      const std::vector<std::string>& warnings) {
  v1::Outcome outcome;
  *outcome.mutable_commit() = manifest.commit();
  outcome.set_total_bytes(TotalFileBytes(manifest));
  outcome.set_plan_cached(plan_cached);
  outcome.set_side_file_count(manifest.side_files_size());
  for (const std::string& warning : warnings) outcome.add_warnings(warning);
  return outcome;
}

}  // namespace shardkeep
